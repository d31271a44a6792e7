# shellcheck shell=bash
# The node vm: Debian 13 with its own kernel, cgroup v2 and a disk. It is emulated, and so needs no KVM.

build_vm() {
  local root=$BUILT/vm/root
  mkdir -p "$BUILT/vm"
  copy_debian trixie "$root" udev linux-image-cloud-amd64 openssh-server
  make_node_system "$root"
  rm -f "$BUILT/vm/key"
  ssh-keygen -q -t ed25519 -N '' -f "$BUILT/vm/key"
  install -D -m 600 "$BUILT/vm/key.pub" "$root/root/.ssh/authorized_keys"
  echo net.ipv4.ip_forward=1 >"$root/etc/sysctl.d/kubernetes.conf"
  printf '%s\n' '[Match]' Type=ether 'Kind=!*' '[Network]' "Address=$(address vm)/24" "Gateway=$NET.1" \
    >"$root/etc/systemd/network/bed.network"
  chroot "$root" systemctl --root / -q enable systemd-networkd ssh
  chroot "$root" systemctl --root / -q mask systemd-networkd-wait-online.service
}

make_disk() {
  local root=$STATE/vm/root
  mkdir -p "$STATE/vm"
  cp --archive --link "$BUILT/vm/root" "$root"
  write_identity vm "$STATE/vm/own"
  cp --archive --remove-destination "$STATE/layer/." "$STATE/vm/own/." "$root"
  mkfs.ext4 -q -d "$root" "$STATE/vm/disk.img" 8G >/dev/null
  rm -rf "$root"
  # QEMU loads GRUB, and GRUB the kernel that was installed last.
  printf '%s\n' 'linux (hd0)/vmlinuz root=/dev/vda rw console=ttyS0 quiet mitigations=off' \
    'initrd (hd0)/initrd.img' boot >"$STATE/vm/grub.cfg"
  grub-mkimage --format=i386-pc --prefix=/ --config="$STATE/vm/grub.cfg" --output="$STATE/vm/grub.img" \
    biosdisk ext2 linux boot
}

boot_vm() {
  [ -f "$BUILT/done/vm" ] || die "run build vm first"
  [ -f "$STATE/vm/disk.img" ] || make_disk
  # A power cut loses what the guest has not synced. The host's own syncs would add nothing to that.
  serve vm qemu-system-x86_64 -accel tcg -cpu Nehalem -smp 1 -m 2048 -nodefaults -display none \
    -kernel "$STATE/vm/grub.img" -serial "file:$STATE/vm/console.log" \
    -drive "file=$STATE/vm/disk.img,format=raw,if=virtio,cache=unsafe" -device virtio-rng-pci \
    -netdev tap,id=bed,ifname=vm0,script=no,downscript=no -device virtio-net-pci,netdev=bed
  join_cgroups vm "$(pid_of vm)" 8192 # emulation needs a whole core
  await 60 on_net ip link show vm0
  plug_in vm vm0
  await 900 on_vm systemctl is-active containerd
}

on_vm() { # COMMAND...
  on_net ssh -i "$BUILT/vm/key" -F /dev/null -o StrictHostKeyChecking=no -o UserKnownHostsFile=/dev/null \
    -o LogLevel=error -o BatchMode=yes -o ConnectTimeout=60 -o KexAlgorithms=curve25519-sha256 \
    "root@$(address vm)" "${*@Q}"
}
