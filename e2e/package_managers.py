"""apt and dnf as a node's administrator would use them, by default on the first worker."""

from typing import Protocol

import repositories
from checks import assert_says
from cluster import BINARIES, W1, Node
from processes import output
from repositories import DNF_TOOLS, Package

HELD = ["cri-tools", "kubeadm", "kubelet"]
"""kubectl and kubernetes-cni are not, so a routine upgrade could move them."""


class Manager(Protocol):
    repository_file: str

    def publish(self, package: Package) -> None: ...
    def repository(self, release: str) -> str: ...
    def with_fixes(self, release: str) -> str: ...
    def set_up(self) -> None: ...
    def install(self, *names: str) -> None: ...
    def hold(self) -> None: ...
    def versions(self) -> dict[str, str]: ...
    def held(self) -> list[str]: ...
    def assert_upgrade_is_idle(self) -> None: ...
    def uninstall(self) -> None: ...


def ours(listing: str) -> dict[str, str]:
    pairs = (line.split() for line in listing.splitlines())
    return {name: version for name, version in pairs if name.startswith(("kube", "cri-tools", "test-"))}


class Apt:
    repository_file = "/etc/apt/sources.list.d/kubernetes.list"
    hook_file, hook_mark = "/etc/apt/apt.conf.d/hook", "/root/lists-refreshed"

    def __init__(self, node: Node = W1) -> None:
        self.node = node

    def publish(self, package: Package) -> None:
        repositories.publish_deb(package)

    def repository(self, release: str) -> str:
        return f"deb [trusted=yes] {repositories.url(release, 'deb')} /\n"

    def with_fixes(self, release: str) -> str:
        return f"{self.repository(release)}deb [trusted=yes] {repositories.url(release, 'deb-security')} /\n"

    def set_up(self) -> None:
        self.node.run("rm", "-f", "/etc/apt/sources.list")
        self.node.run("tee", self.hook_file, stdin=f'APT::Update::Post-Invoke {{"touch {self.hook_mark}";}};')

    def install(self, *names: str) -> None:
        self.node.run("apt-get", "update")
        self.node.run("rm", self.hook_mark)
        self.node.run("apt-get", "install", "--yes", "-o", "DPkg::Options::=--force-confold", *names)

    def hold(self) -> None:
        self.node.run("apt-mark", "hold", *HELD)

    def versions(self) -> dict[str, str]:
        return ours(self.node.run("dpkg-query", "--show", "--showformat=${Package} ${Version}\n"))

    def held(self) -> list[str]:
        return self.node.run("apt-mark", "showhold").split()

    def assert_upgrade_is_idle(self) -> None:
        self.node.run("test", "!", "-e", self.hook_mark)
        self.node.run("apt-get", "update", "--error-on=any")
        self.node.run("rm", self.hook_mark)
        assert_says(
            self.node.run("apt-get", "upgrade", "--yes"), "0 upgraded, 0 newly installed", " 0 not upgraded"
        )
        assert "/usr/bin" not in self.node.run("dpkg", "--verify", *BINARIES)

    def uninstall(self) -> None:
        self.node.run("dpkg", "--purge", "--force-hold", *self.versions())
        self.node.run("rm", self.hook_file)


class Dnf:
    repository_file = "/etc/yum.repos.d/kubernetes.repo"

    def __init__(self) -> None:
        repositories.build_dnf_tools()

    def publish(self, package: Package) -> None:
        repositories.publish_rpm(package)

    def repository(self, release: str) -> str:
        return f"[kubernetes]\nbaseurl={repositories.url(release, 'rpm')}\ngpgcheck=1\nexclude=cri-tools\n"

    def with_fixes(self, release: str) -> str:
        return self.repository(release)

    def set_up(self) -> None:
        lent = [DNF_TOOLS / "usr", DNF_TOOLS / "etc"]
        output(["cp", "--archive", "--no-clobber", *lent, f"/proc/{W1.pid()}/root"])
        W1.run("rm", "-f", "/etc/apt/sources.list")
        W1.run("install", "-D", "/dev/stdin", "/etc/dnf/vars/releasever", stdin="12\n")
        W1.run("tee", "/etc/dnf/plugins/versionlock.list")
        # Debian turns on a plugin that would keep every package in a repository on the node.
        W1.run("tee", "/etc/dnf/plugins/local.conf", stdin="[main]\nenabled=false\n")
        W1.run("tee", "/root/key.asc", stdin=(DNF_TOOLS / "key.asc").read_text())
        W1.run("rpm", "--import", "/root/key.asc")

    def install(self, *names: str) -> None:
        W1.run("dnf", "install", "--refresh", "--assumeyes", "--disableexcludes=kubernetes", *names)

    def hold(self) -> None:
        W1.run("dnf", "versionlock", "add", "kubeadm", "kubelet")

    def versions(self) -> dict[str, str]:
        return ours(W1.run("rpm", "--query", "--all", "--queryformat=%{NAME} %{EVR}\n"))

    def held(self) -> list[str]:
        """A lock counts only at the version that is installed."""
        locks, repository = W1.run("dnf", "versionlock", "list"), W1.run("cat", self.repository_file)
        versions = sorted(self.versions().items())
        return [name for name, own in versions if f"{name}-0:{own}.*" in locks or f"={name}" in repository]

    def assert_upgrade_is_idle(self) -> None:
        assert_says(W1.run("dnf", "distro-sync", "--refresh", "--assumeyes"), "Nothing to do")
        W1.run("rpm", "--verify", "--noconfig", "--nomtime", *BINARIES)

    def uninstall(self) -> None:
        W1.run("rpm", "--erase", *self.versions())
