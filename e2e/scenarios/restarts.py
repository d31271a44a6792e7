"""A control plane's single restart goes wrong, or is cut short."""

import json
import os
import signal
from collections.abc import Callable

from checks import (
    assert_cluster_upgraded,
    assert_control_plane_runs,
    assert_nothing_is_left_open,
    assert_same,
    assert_says,
    assert_static_pod_runs,
    images_of,
)
from cluster import CP, NEW, NODES, OLD, W1, Json, NodeState, control_plane_is_ready, get, kubectl
from harness import PATCHES, WITH_PATCHES, Harness
from interruptions import Moment, frozen, kill_at_each, open_work
from kubeadm import create_cluster
from processes import Running, wait_for
from registry import scenario
from starts import Start
from workload import deploy_workload, no_request_lost

PHASES = {
    "v1.30.3": ["back-up", "snapshot", "prepare"],
    "v1.31.4": ["census", "start", "finish"],
    "v1.32.3": ["renew", "stop", "settle"],
    "v1.33.4": ["swap", "start-etcd", "finish"],
}
"""A host gives up after more than three interruptions. The last two hops replace the kubelet too."""


def interrupt_each_phase(harness: Harness, interrupt: Callable[[int], object]) -> None:
    create_cluster([CP, W1])
    kubectl("taint", "nodes", CP.name, "node-role.kubernetes.io/control-plane-")
    deploy_workload()
    kubectl("create", "configmap", "before")

    def in_hop(release: str, phase: str) -> Moment:
        return Moment(phase, lambda root: (open_work(root) or {}).get("request", {}).get("target") == release)

    with harness.start_upgrade() as refit:
        for release, phases in PHASES.items():
            for starts, phase in enumerate(phases):
                with frozen(refit, CP, in_hop(release, phase), starts) as agent:
                    interrupt(agent)
        refit.ends_with(0)
    assert_cluster_upgraded([CP, W1], saved=False)
    assert_nothing_is_left_open(CP)
    assert_same(set(CP.snapshot_modes()), {"600"})
    get("configmap", "before")


@scenario(Start.NO_CLUSTER, long=True, releases=("v1.29.4", "v1.33.4"), extras=tuple(PHASES))
def control_plane_agent_killed(harness: Harness) -> None:
    """A control plane's agent is killed in every phase, over four minor versions; it ends upgraded."""
    interrupt_each_phase(harness, lambda agent: os.kill(agent, signal.SIGKILL))


@scenario(Start.NO_CLUSTER, long=True, releases=("v1.29.4", "v1.33.4"), extras=tuple(PHASES))
def control_plane_power_cut(harness: Harness) -> None:
    """The same, with its power cut in every phase."""
    interrupt_each_phase(harness, lambda _: CP.cut_power_and_boot())


def goes_back(harness: Harness, component: str, patch: Json, meanwhile: Callable[[Running], object]) -> str:
    """The upgrade fails with that patch, and the old control plane serves with all that was written."""
    files, file = CP.files(), f"{PATCHES}/{component}+json.json"
    for node in NODES:
        node.run("mkdir", "-p", PATCHES)
    CP.write(file, json.dumps([{"op": "add", **patch}]))
    with harness.start_upgrade(WITH_PATCHES) as refit:
        # Later than the snapshot, which would thus lose it.
        with frozen(refit, CP, Moment("renew")):
            last_write = kubectl(
                "create", "configmap", f"{component}-{harness.runs}", "--output=name"
            ).strip()
        meanwhile(refit)
        printed = refit.ends_with(1)
    CP.run("rm", file)

    assert_says(printed, "Halted", "the old control plane serves again")
    get(last_write)
    wait_for("the old static pods", lambda: control_plane_is_ready(4))
    assert_control_plane_runs(OLD, NODES)
    assert_static_pod_runs(CP, "etcd", images_of(OLD)["etcd"])
    assert_same([node.state() for node in NODES], [NodeState(OLD)] * len(NODES))
    assert_same(sorted(CP.files().splitlines()), sorted(files.splitlines()))
    assert_nothing_is_left_open(CP)
    return printed


def flag(text: str) -> Json:
    return {"path": "/spec/containers/0/command/-", "value": text}


@scenario(Start.OLD_CLUSTER, long=True)
def api_server_cannot_start(harness: Harness) -> None:
    """The host puts the old control plane back by itself, although its agent is killed on the way back."""
    patch = flag("--audit-policy-file=/missing.yaml")
    with no_request_lost(harness):
        printed = goes_back(
            harness, "kube-apiserver", patch, lambda refit: kill_at_each(refit, CP, Moment("put-back"))
        )
    assert_says(printed, f"kube-apiserver:{NEW} exits after starting", "missing.yaml")


@scenario(Start.OLD_CLUSTER, long=True)
def etcd_cannot_start(harness: Harness) -> None:
    """The same for an etcd that exits, and for one that ruins its data first. Then the upgrade succeeds."""
    printed = goes_back(harness, "etcd", flag("--cert-file=/missing.crt"), lambda _: None)
    assert_says(printed, "exits after starting", "missing.crt")
    assert "got its data back" not in printed

    ruin = {
        "name": "ruin",
        "image": "refit.test/busybox:1",
        "command": ["sh", "-c", "for log in /data/member/wal/*.wal; do echo ruined >$log; done"],
        "volumeMounts": [{"name": "etcd-data", "mountPath": "/data"}],
    }
    printed = goes_back(harness, "etcd", {"path": "/spec/initContainers", "value": [ruin]}, lambda _: None)
    assert_says(printed, "etcd got its data back")

    harness.upgrade()
    assert_cluster_upgraded()
