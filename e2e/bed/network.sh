# shellcheck shell=bash
# One lane: a switch with no way out, and the servers that hang on it.

up() { # OLD NEW [balanced]
  local release
  supported
  for release in "$1" "$2"; do [ -f "$BUILT/done/$release" ] || die "run build $release first"; done
  [ ! -e "$STATE" ] || die "already up; run down first"
  mkdir -p "$STATE"; own_cgroups >"$STATE/cgroups"
  link_binaries "$1" usr/bin
  link_binaries "$1" opt/kubernetes/old
  link_binaries "$2" opt/kubernetes/new
  start_switch
  start_mirror
  start_registry
  if [ "${3:-}" = balanced ]; then
    serve balancer python3 "$HERE/balancer.py" "$NET.1" "$(address cp)" "$(address cp2)" "$(address cp3)"
  fi
}

down() {
  local file
  [ -f "$STATE/cgroups" ] || return 0
  exec 8>"$STATE/power.lock"; flock 8 # a node may be booting itself
  # Killing a node's pid 1 ends its processes; its mounts and links go with its namespaces.
  for file in "$STATE"/*.pid; do stop "$(basename "$file" .pid)"; done
  remove_cgroups "$CGROUP"
  rm -rf --one-file-system "$STATE" "$IN_MEMORY"
  exec 8>&-
}

link_binaries() { # RELEASE FOLDER, of every node
  mkdir -p "$STATE/layer/$2"
  ln "$(binaries "$1")"/kube{adm,let,ctl} "$STATE/layer/$2"
}

start_switch() {
  setsid unshare --net sleep infinity >/dev/null 2>&1 </dev/null &
  await 60 grep -qx sleep /proc/$!/comm; remember switch $!; disown
  on_net sh -ec "ip link set lo up; ip link add br0 address 02:00:00:00:00:01 type bridge
    ip addr add $NET.1/24 dev br0; ip addr add $NET.2/24 dev br0; ip link set br0 up
    sysctl -qew net.ipv4.ip_forward=1 net.bridge.bridge-nf-call-iptables=0"
}

# Scenarios change the site, so each lane has its own.
start_mirror() {
  local folder release
  cp --archive --symbolic-link "$BUILT/site" "$STATE/site"
  while read -r folder; do
    release=${folder##*/v}
    echo "v$release" | tee "$STATE/site/release/stable.txt" >"$STATE/site/release/stable-${release%.*}.txt"
  done < <(printf '%s\n' "$BUILT"/site/release/v* | sort --version-sort)
  serve mirror python3 "$HERE/mirror.py" "$NET.1" "$STATE/site" "$BUILT/tls"
  await_server "$NET.1"
}

start_registry() {
  cat >"$STATE/registry.yaml" <<YAML
version: 0.1
storage: {filesystem: {rootdirectory: "$BUILT/registry"}, maintenance: {uploadpurging: {enabled: false}}}
http: {addr: "$NET.2:443", tls: {certificate: "$BUILT/tls/server.crt", key: "$BUILT/tls/server.key"}}
YAML
  serve registry "$BUILT/docker-registry" serve "$STATE/registry.yaml"
  await_server "$NET.2"
}

serve() { # NAME COMMAND...
  exec_on_net setsid "${@:2}" >"$STATE/$1.log" 2>&1 </dev/null &
  remember "$1" $!; disown
}

await_server() { # ADDRESS
  await 120 on_net curl --noproxy '*' --cacert "$BUILT/tls/ca.crt" --resolve "$REPO:443:$1" "https://$REPO"
}
