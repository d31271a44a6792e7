# shellcheck shell=bash
# Builds what a cluster is made from. OLD_BIN and NEW_BIN hold kubeadm, kubelet, kubectl,
# kube-proxy and the control plane's programs; NEW_BIN also holds a static etcd.

BINARIES=(kubeadm kubelet kubectl)

version() { "$DIR/base/opt/kubernetes/$1/kubeadm" version -o short; } # old|new

pause_image() { # old|new: the one that this kubeadm expects
  "$DIR/base/opt/kubernetes/$1/kubeadm" config images list --kubernetes-version "$(version "$1")" | grep -o 'pause:.*'
}

build() { # OLD_BIN NEW_BIN
  local inputs recipe
  inputs=$({ find "$HERE/build.sh" "$HERE/rootfs" "$HERE/../../image/pack.sh" -type f | sort | xargs -d '\n' cat; stat -Lc '%s %Y' "$1/kubelet" "$2/kubelet"; } | cksum)
  [ "$(cat "$DIR/built" 2>/dev/null)" != "$inputs" ] || return 0
  down
  rm -rf "$DIR"/{built,images,mirror}
  mkdir -p "$DIR"/{images,mirror}
  say "Building the nodes' file system and images in $DIR"
  # Laying new files over the old ones would remove nothing.
  recipe=$({ declare -f bootstrap_debian install_kubernetes; find "$HERE/rootfs" -printf '%P\n' | sort; } | cksum)
  if [ ! -d "$DIR/base" ] || [ "$(cat "$DIR/base.recipe" 2>/dev/null)" != "$recipe" ]; then
    rm -rf --one-file-system "$DIR"/base{,.recipe}
    bootstrap_debian
    echo "$recipe" >"$DIR/base.recipe"
  fi
  install_kubernetes "$@"
  build_mirror
  build_images "$@"
  echo "$inputs" >"$DIR/built"
}

bootstrap_debian() {
  rm -rf "$DIR/base.tmp"
  unshare --mount mmdebstrap --quiet --mode=root --variant=apt \
    --include=systemd,systemd-sysv,dbus,containerd,runc,containernetworking-plugins,iptables,iproute2 \
    --include=busybox-static,procps,kmod,conntrack,ethtool,curl,ca-certificates \
    bookworm "$DIR/base.tmp" ${DEBIAN_MIRROR:+"$DEBIAN_MIRROR"}
  mv "$DIR/base.tmp" "$DIR/base"
}

install_kubernetes() { # OLD_BIN NEW_BIN
  local base=$DIR/base name
  for name in "${BINARIES[@]}"; do
    install -D "$1/$name" "$base/opt/kubernetes/old/$name"
    install -D "$2/$name" "$base/opt/kubernetes/new/$name"
    ln -f "$base/opt/kubernetes/old/$name" "$base/usr/bin/$name"
  done
  cp -r "$HERE/rootfs/." "$base"
  mkdir -p "$base"/etc/{containerd,cni/net.d,kubernetes/manifests}
  : >"$base/etc/resolv.conf"
  cat >"$base/etc/containerd/config.toml" <<TOML
version = 2
[plugins."io.containerd.grpc.v1.cri"]
  sandbox_image = "$REPO/$(pause_image old)"
  restrict_oom_score_adj = true
  [plugins."io.containerd.grpc.v1.cri".cni]
    bin_dir = "/usr/lib/cni"
  [plugins."io.containerd.grpc.v1.cri".containerd.runtimes.runc]
    runtime_type = "io.containerd.runc.v2"
    options = { SystemdCgroup = true }
TOML
  chroot "$base" systemctl --root / -q enable kubelet containerd
  # These would change the machine that all nodes share, or only waste its time.
  chroot "$base" systemctl --root / -q mask systemd-{sysctl,binfmt,modules-load,pstore,random-seed,remount-fs,logind}.service \
    proc-sys-fs-binfmt_misc.{automount,mount} sys-kernel-{debug,tracing,config}.mount dev-hugepages.mount \
    systemd-journald-audit.socket getty.target {apt-daily,apt-daily-upgrade,fstrim,e2scrub_all}.timer e2scrub_reap.service
}

# The new release in the official site's layout, and a certificate that only the nodes trust.
build_mirror() {
  local mirror=$DIR/mirror name release
  local certify=(openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 3650)
  release=$mirror/site/release/$(version new)/bin/linux/amd64
  mkdir -p "$release"
  for name in "${BINARIES[@]}"; do
    ln "$DIR/base/opt/kubernetes/new/$name" "$release/$name"
    sha256sum <"$release/$name" | cut -d' ' -f1 >"$release/$name.sha256"
  done
  "${certify[@]}" -subj "/CN=Refit's test bed" -keyout "$mirror/ca.key" -out "$mirror/ca.crt" 2>/dev/null
  "${certify[@]}" -subj "/CN=$MIRROR_HOST" -CA "$mirror/ca.crt" -CAkey "$mirror/ca.key" \
    -addext "subjectAltName=DNS:$MIRROR_HOST" -addext basicConstraints=CA:FALSE \
    -keyout "$mirror/server.key" -out "$mirror/server.crt" 2>/dev/null
  rm "$mirror/ca.key"
  install -m 644 "$mirror/ca.crt" "$DIR/base/usr/local/share/ca-certificates/mirror.crt"
  chroot "$DIR/base" env -i PATH=/usr/sbin:/usr/bin update-ca-certificates --fresh >/dev/null 2>&1
}

build_images() { # OLD_BIN NEW_BIN
  local root=$DIR/images/root age name
  add_busybox "$root"
  pack busybox:1 "$root"

  # A source of binaries in EKS Anywhere's layout: it has cp, and no shell.
  install -D "$DIR/base/bin/busybox" "$root/bin/cp"
  install -D -t "$root/eksa-upgrades/binaries/kubernetes/usr/bin" "$DIR"/base/opt/kubernetes/new/*
  pack "binaries:$(version new)" "$root"

  install -D "$2/etcd" "$root/usr/local/bin/etcd"
  pack "etcd:$("$2/etcd" --version | awk 'NR == 1 {print $3}')-0" "$root"

  for age in old new; do
    add_busybox "$root"
    # kubeadm's health check runs "pause -v" and waits for it to exit.
    install /dev/stdin "$root/pause" <<'SH'
#!/bin/sh
[ "$1" = -v ] && exit 0
trap "exit 0" TERM INT
sleep 2147483647 & wait
SH
    pack "$(pause_image $age)" "$root" /pause
    for name in kube-apiserver kube-controller-manager kube-scheduler kube-proxy; do
      install -D "$1/$name" "$root/usr/local/bin/$name"
      # conda-forge's builds use no library but still need the ELF loader.
      chroot "$DIR/base" tar -chf - /lib64/ld-linux-x86-64.so.2 2>/dev/null | tar -xf - -C "$root"
      if [ $name = kube-proxy ]; then add_iptables "$root"; fi
      pack "$name:$(version $age)" "$root"
    done
    shift
  done
}

add_busybox() { # ROOT
  install -D "$DIR/base/bin/busybox" "$1/bin/busybox"
  mkdir -m 1777 "$1/tmp"
  chroot "$1" /bin/busybox --install -s /bin
}

add_iptables() { # ROOT
  local name
  chroot "$DIR/base" sh -c 'set -- /usr/sbin/xtables-nft-multi /usr/sbin/conntrack /usr/lib/*/xtables/*
    { ls "$@"; ldd "$@" | grep -o "/[^ ]* (" | tr -d " ("; } | sort -u | tar -chf - -T - 2>/dev/null' | tar -xf - -C "$1"
  for name in ip{,6}tables{,-save,-restore}; do ln -s xtables-nft-multi "$1/usr/sbin/$name"; done
}

pack() { # NAME:TAG ROOT [ENTRYPOINT]: turns ROOT into an image
  "$HERE/../../image/pack.sh" "$REPO/$1" "$2" "$DIR/images/${1/:/_}.tar" 0 "${3:-}"
  rm -rf "$2"
}
