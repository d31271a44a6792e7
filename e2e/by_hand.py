"""Upgrades a cluster by kubeadm's own commands, one minor version at a time, to compare Refit with."""

import re
import shutil
from collections.abc import Sequence

from checks import ADD_ONS
from cluster import BINARIES, CP, Node, NodeState, control_plane_is_ready, programs, store, stored
from processes import wait_for
from workload import is_rolled_out

LATE_ETCD_3_5 = {"v1.33.4": "3.5.26-0"}
"""The pin with which a release prepares for etcd 3.6."""


def pin_etcd(tag: str | None) -> None:
    text = re.sub(r"(?m)^    imageTag: .*\n", "", stored("kubeadm-config", "ClusterConfiguration"))
    if tag:
        text = text.replace("  local:\n", f"  local:\n    imageTag: {tag}\n")
    store("kubeadm-config", "ClusterConfiguration", text)


def upgrade_node(node: Node, release: str) -> None:
    for name in BINARIES:
        node.path(f"/usr/bin/{name}").unlink()
        shutil.copy(programs(release) / name, node.path("/usr/bin"))
    arguments = ["apply", release, "--yes"] if node == CP else ["node"]
    wait_for("kubeadm", lambda: node.run("kubeadm", "upgrade", *arguments))
    node.run("systemctl", "restart", "kubelet")
    wait_for("the new kubelet", lambda: node.state() == NodeState(release) and control_plane_is_ready(4))


def upgrade_hop_by_hop(nodes: Sequence[Node], releases: Sequence[str]) -> None:
    for release in releases:
        pin_etcd(LATE_ETCD_3_5.get(release))
        for node in nodes:
            upgrade_node(node, release)
    wait_for("the add-ons", lambda: all(map(is_rolled_out, ADD_ONS)))
