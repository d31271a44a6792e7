#!/bin/sh
# enter.sh HOST AGENT: runs the agent's step as the first process of new namespaces, on the files in HOST.
set -eu
cd "$1"
mkdir -p dev etc/systemd/system run/systemd/system usr/local/bin
touch dev/null dev/termination-log usr/local/bin/refit-agent
mount --bind /dev/null dev/null
mount --bind "$2" usr/local/bin/refit-agent
for folder in dev etc run usr/local var/lib; do
  mount --no-mtab --rbind "$folder" "/$folder"
done
exec /usr/local/bin/refit-agent step
