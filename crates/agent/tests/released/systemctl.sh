#!/bin/sh
# Stands in for systemd: it knows the kubelet's unit, and starts the agent's.
case "$*" in
  "cat kubelet.service")
    printf '# /etc/systemd/system/kubelet.service\n[Service]\n'
    echo "ExecStart=/usr/local/bin/kubelet --config=/var/lib/kubelet/config.yaml" ;;
  start*refit-agent.service) flock --nonblock /run/unit /usr/local/bin/refit-agent work >>/run/unit.log 2>&1 & ;;
  *MainPID*) echo 100 ;;
esac
