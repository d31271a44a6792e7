"""A worker with its own kernel and disk."""

import repositories
from checks import assert_same, assert_says, assert_upgraded
from cluster import CP, NEW, OLD, VM, NodeState, rollout_phase
from harness import Harness
from hosts import source_with_kubelet
from kubeadm import create_cluster
from processes import wait_for
from registry import scenario
from repositories import Package
from starts import Start

PROGRAMS = ("qemu-system-x86_64", "grub-mkimage", "mkfs.ext4", "ssh")


@scenario(Start.NO_CLUSTER, long=True, extras=("vm",), programs=PROGRAMS)
def virtual_machine(harness: Harness) -> None:
    """Debian 13 with cgroup v2 restores itself from a failing kubelet through a power cut, then upgrades."""
    create_cluster([CP, VM], new_control_plane=True)
    assert_says(VM.run("cat", "/etc/os-release"), 'VERSION_ID="13"')
    assert_same(VM.run("stat", "--file-system", "--format=%T", "/sys/fs/cgroup"), "cgroup2fs\n")
    files, failing = VM.files(), source_with_kubelet("failing", [VM])
    VM.run("sync")

    with harness.start_upgrade(failing) as refit:
        refit.wait_for("the swap", lambda: VM.host_phase() == "restart", seconds=1200)
        refit.kill()
    VM.cut_power_and_boot()
    VM.run("cmp", "/usr/bin/kubelet", "/opt/failing/kubelet")

    wait_for("the restore", lambda: VM.answer("apply"), seconds=1200, pause=10)
    assert_same(VM.answer("apply")["outcome"], "restored")
    wait_for("the old kubelet's report", VM.has_reported_since_boot)
    wait_for("Ready, and still cordoned", lambda: VM.state() == NodeState(OLD, cordoned=True))
    assert_same(VM.files(), files)
    with harness.operator() as refit:
        refit.wait_for("the uncordon", lambda: VM.state() == NodeState(OLD))
        refit.wait_for("the halt", lambda: rollout_phase() == "Halted")

    harness.upgrade()
    assert_upgraded(VM)


@scenario(Start.NO_CLUSTER, long=True, extras=("vm",), programs=PROGRAMS)
def new_kernel(harness: Harness) -> None:
    """Debian 13 boots into a kernel that Refit has installed as a security update."""
    create_cluster([CP, VM])
    kernel = repositories.publish_debians_kernel(NEW)
    needs = {f"linux-image-{kernel}": "0"}
    repositories.publish_deb(
        Package(NEW, "linux-image-cloud-amd64", needs=needs, own_version="99", is_fix=True)
    )
    VM.write("/etc/apt/sources.list", f"deb [trusted=yes] {repositories.url(NEW, 'deb-security')} /\n")
    assert VM.run("uname", "-r").strip() != kernel

    printed = harness.maintain(
        "--os-updates=security", "--reboot=if-required", "--selector=kubernetes.io/hostname=vm"
    )
    assert_says(printed, f"linux-image-{kernel}")
    assert_same((VM.run("uname", "-r").strip(), VM.state()), (kernel, NodeState(OLD)))
