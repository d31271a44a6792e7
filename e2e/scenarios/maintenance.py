"""Reboots, OS updates and configuration, with no new version."""

import json
from dataclasses import replace

import repositories
from checks import assert_cluster_upgraded, assert_same, assert_says, everything
from cluster import CP, MANIFESTS, NODES, OLD, W1, W2, WORKERS, Node, NodeState, get, store, stored
from edits import KUBELET_CONFIG
from harness import ONLY_W1, Harness
from package_managers import Apt, Dnf, Manager
from processes import wait_for
from registry import scenario
from repositories import Package
from starts import Start
from workload import no_request_lost

REQUIRED = "/var/run/reboot-required"
SETTINGS = "etc/test-library.conf"
LIBRARY = Package(OLD, "test-library", {SETTINGS: b"old\n"})
TOOL = Package(OLD, "test-tool")
KUBELET = Package(OLD, "kubelet")
"""It owns no file and is not held, so only its name protects it."""
FIX = replace(LIBRARY, files={SETTINGS: b"new\n"}, revision="2.1", is_fix=True)


@scenario(Start.OLD_CLUSTER)
def reboot_if_required(harness: Harness) -> None:
    """Of three nodes only the one that asks is rebooted, and a second run changes nothing."""
    others = [(node.boot_id(), node.fingerprint()) for node in (CP, W2)]
    before = W1.boot_id()
    W1.run("touch", REQUIRED)
    assert_says(harness.what_is_due(), "a reboot", "refit maintain --reboot=if-required", "364 days")
    with no_request_lost(harness):
        harness.maintain("--reboot=if-required")

    assert W1.boot_id() != before
    assert_says(W1.phases(), "Draining Rebooting Verifying")
    assert_same([(node.boot_id(), node.fingerprint()) for node in (CP, W2)], others)
    assert_same([node.state() for node in NODES], [NodeState(OLD)] * len(NODES))
    rested = everything()
    assert_says(harness.maintain("--reboot=if-required"), "Nothing is due")
    assert_same(everything(), rested)


def install_old_packages(managers: list[tuple[Node, Manager]]) -> None:
    """And then offers a newer one of each, of which the library's is for security."""
    repositories.remove()
    publisher = managers[0][1]
    for package in (LIBRARY, TOOL, KUBELET):
        publisher.publish(package)
    for node, manager in managers:
        manager.set_up()
        node.write(manager.repository_file, manager.repository(OLD))
        manager.install(LIBRARY.name, TOOL.name, KUBELET.name)
        node.write(f"/{SETTINGS}", "edited\n")
        node.write(manager.repository_file, manager.with_fixes(OLD))
    for package in (replace(TOOL, revision="2.1"), replace(KUBELET, revision="2.1", is_fix=True), FIX):
        publisher.publish(package)


def only_the_fix_and_then_all(harness: Harness, manager: Manager) -> None:
    def revisions() -> list[str]:
        return [manager.versions()[package.name].split("-")[1] for package in (LIBRARY, TOOL, KUBELET)]

    install_old_packages([(W1, manager)])
    with harness.start_maintenance("--os-updates=security", ONLY_W1) as refit:
        refit.wait_for("the drain", lambda: W1.state().cordoned)
        with repositories.offline():
            printed = refit.ends_with(0)
    assert_says(printed, f"{FIX.name} {FIX.version}")
    assert_same(revisions(), ["2.1", "1.1", "1.1"])
    assert_same((W1.run("cat", f"/{SETTINGS}"), W1.state()), ("edited\n", NodeState(OLD)))

    assert_says(harness.maintain("--os-updates=security", ONLY_W1), "Nothing is due")
    harness.maintain("--os-updates=all", ONLY_W1)
    assert_same(revisions(), ["2.1", "2.1", "1.1"])
    if isinstance(manager, Apt):
        # `apt-get upgrade` keeps both back.
        manager.publish(replace(FIX, revision="3.1", recommends="absent"))
        manager.publish(replace(TOOL, revision="3.1", is_fix=True, needs={"absent": "1"}))
        named = f"apt keeps back the update of {TOOL.name},"
        assert_says(harness.maintain("--os-updates=security", ONLY_W1), named)
        assert_same(revisions(), ["3.1", "2.1", "1.1"])
        assert_says(harness.maintain("--os-updates=security", ONLY_W1), "Nothing is due", named)
    manager.uninstall()
    W1.run("rm", "-f", manager.repository_file, f"/{SETTINGS}")


@scenario(Start.OLD_CLUSTER)
def apt_updates(harness: Harness) -> None:
    """A security update is installed and another is not. The kubelet's package and an edited file stay."""
    only_the_fix_and_then_all(harness, Apt())


@scenario(Start.OLD_CLUSTER)
def dnf_updates(harness: Harness) -> None:
    """The same through dnf."""
    only_the_fix_and_then_all(harness, Dnf())


@scenario(Start.OLD_CLUSTER)
def sync_config(harness: Harness) -> None:
    """`maxPods` and an API server flag reach the hosts. A setting that breaks the canary reaches no other."""

    def pods(node: Node) -> str:
        return str(get("node", node.name)["status"]["capacity"]["pods"])

    def process(name: str) -> str:
        return CP.run("pgrep", "--exact", name)

    assert_says(harness.maintain("--sync-config"), "Nothing is due")
    kubelets, cluster = stored("kubelet-config", "kubelet"), stored("kubeadm-config", "ClusterConfiguration")
    store("kubelet-config", "kubelet", f"{kubelets}maxPods: 77\n")
    flag = json.dumps({"extraArgs": [{"name": "event-ttl", "value": "2h"}]})
    assert_says(cluster, "apiServer: {}")
    store("kubeadm-config", "ClusterConfiguration", cluster.replace("apiServer: {}", f"apiServer: {flag}"))
    etcd = process("etcd")
    with no_request_lost(harness):
        assert_says(harness.maintain("--sync-config"), "maxPods", "77", "event-ttl")
    wait_for("the new capacity", lambda: [pods(node) for node in NODES] == ["77"] * len(NODES))
    assert_says(CP.run("ps", "-o", "args=", process("kube-apiserver").strip()), "--event-ttl=2h")
    assert_says(CP.run("cat", f"{MANIFESTS}/kube-apiserver.yaml"), "--event-ttl=2h")
    assert_same(process("etcd"), etcd)

    before, canarys = [node.fingerprint() for node in (CP, W2)], W1.run("cat", KUBELET_CONFIG)
    store("kubelet-config", "kubelet", f"{kubelets}maxPods: 77\ncgroupRoot: /missing\n")
    assert_says(harness.maintain("--sync-config", "--kubelet-timeout=20s", status=1), "Halted", "/missing")
    assert_same((W1.run("cat", KUBELET_CONFIG), W1.state()), (canarys, NodeState(OLD)))
    assert_same([node.fingerprint() for node in (CP, W2)], before)
    store("kubelet-config", "kubelet", f"{kubelets}maxPods: 77\n")
    harness.maintain("--sync-config")


@scenario(Start.OLD_CLUSTER)
def drained_once(harness: Harness) -> None:
    """One run with a new version, updates and a reboot drains each node once."""
    managers: list[tuple[Node, Manager]] = [(node, Apt(node)) for node in NODES]
    install_old_packages(managers)
    before = [node.boot_id() for node in NODES]
    for node in NODES:
        node.run("touch", REQUIRED)
    harness.upgrade("--os-updates=security", "--reboot=if-required")

    assert_cluster_upgraded()
    assert not set(before) & {node.boot_id() for node in NODES}
    assert_same([manager.versions()[FIX.name] for _, manager in managers], [FIX.version] * len(NODES))
    assert_same([node.phases().count("Draining") for node in NODES], [1] * len(NODES))
    assert_says(WORKERS[0].phases(), "Draining Applying Applying Rebooting")
