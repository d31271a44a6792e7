"""What is particular to some releases. `routes.py` passes through them all."""

import json

from checks import (
    assert_add_on_runs,
    assert_cluster_upgraded,
    assert_control_plane_runs,
    assert_etcd_runs,
    assert_same,
    assert_says,
    assert_static_pod_runs,
    images_of,
)
from cluster import (
    BINARIES,
    BUILT,
    CP,
    NEW,
    NODES,
    OLD,
    W1,
    W2,
    Node,
    NodeState,
    apply,
    control_plane_is_ready,
    create_refit_namespace,
    get,
    kubectl,
    rollout_phase,
    stored,
    workload_pods,
)
from harness import Harness
from kubeadm import create_cluster
from processes import output, wait_for
from registry import scenario
from starts import Start
from workload import deploy_workload, no_request_lost

ETCD_PIN = "3.5.26-0"
PINNED = {"etcd": {"local": {"imageTag": ETCD_PIN}}}
PINNED_ETCD = f"registry.k8s.io/etcd:{ETCD_PIN}"


def hop(harness: Harness, etcd: str) -> str:
    with no_request_lost(harness):
        printed = harness.upgrade()
    assert_cluster_upgraded()
    assert_static_pod_runs(CP, "etcd", etcd)
    return printed


def install_containerd_2(node: Node) -> None:
    """And no crictl, so that the agent has to read this version's ctr."""
    node.run("rm", "/usr/bin/crictl")
    node.run("systemctl", "stop", "containerd")
    for name in ("containerd", "containerd-shim-runc-v2", "ctr"):
        node.path(f"/usr/bin/{name}").write_bytes((BUILT / "containerd-2" / name).read_bytes())
    node.run("systemctl", "start", "containerd")


@scenario(Start.NO_CLUSTER, long=True, releases=("v1.31.4", "v1.32.3"))
def removed_api(harness: Harness) -> None:
    """A request for an API that the target removes blocks an upgrade from a manifest, unless ignored."""
    create_cluster([CP])
    kubectl("get", "--raw", "/apis/flowcontrol.apiserver.k8s.io/v1beta3/flowschemas")
    before = CP.fingerprint()
    create_refit_namespace()
    apply(output([harness.program, "crds"]))
    kubectl("wait", "--for=condition=Established", "crd", "--all")

    def request(**spec: object) -> None:
        metadata = {"name": "cluster", "namespace": "refit-system"}
        kind = {"apiVersion": "refit.dev/v1alpha1", "kind": "ClusterUpgrade"}
        apply(json.dumps({**kind, "metadata": metadata, "spec": {"version": NEW, **spec}}))

    with harness.operator() as refit:
        request()
        refit.wait_for("the blocker", lambda: rollout_phase() == "Blocked")
        status = get("clusterupgrade", "cluster", "--namespace=refit-system")["status"]
        assert_says(json.dumps(status), "[RemovedAPIs] something has asked for flowschemas")
        assert_same(CP.fingerprint(), before)

        request(ignorePreflightErrors=["RemovedAPIs"])
        refit.wait_for("the control plane's turn", CP.host_phase)


@scenario(Start.NO_CLUSTER, long=True, releases=("v1.33.4", "v1.34.3"), extras=("containerd-2",))
def pinned_etcd(harness: Harness) -> None:
    """A user's pin of etcd is named and stays. Two nodes run containerd 2."""
    create_cluster(
        NODES, settings=PINNED, prepare=lambda node: install_containerd_2(node) if node in (CP, W2) else None
    )
    deploy_workload()
    assert_says(hop(harness, PINNED_ETCD), f"etcd is pinned to {ETCD_PIN}")
    assert_says(stored("kubeadm-config", "ClusterConfiguration"), ETCD_PIN)
    runtimes = [get("node", node.name)["status"]["nodeInfo"]["containerRuntimeVersion"] for node in NODES]
    assert_same(
        [each.split(".")[0] for each in runtimes], ["containerd://2", "containerd://1", "containerd://2"]
    )


@scenario(Start.OLD_CLUSTER, long=True, releases=("v1.33.4", "v1.34.3"), extras=("etcd-3.6",))
def to_etcd_3_6(harness: Harness) -> None:
    """etcd is too old for 3.6, so it first goes to a late 3.5 in a stage of its own."""
    assert_says(hop(harness, images_of(NEW)["etcd"]), "1 etcd member", "Ready at etcd v3.5.26")
    assert_etcd_runs(images_of(NEW)["etcd"], (3, 6), [CP])
    assert_same(CP.snapshot_modes(), ["600", "600"])


@scenario(Start.NO_CLUSTER, long=True, releases=("v1.34.0", "v1.34.3"))
def patch_release(harness: Harness) -> None:
    """The cluster takes a patch release with no eviction, and a client of its Service loses no request."""
    create_cluster(NODES, settings=PINNED)
    deploy_workload()
    pods = workload_pods()
    hop(harness, PINNED_ETCD)
    assert_same(workload_pods(), pods)


@scenario(Start.NO_CLUSTER, long=True, releases=("v1.34.0", "v1.34.3"))
def kubelet_ahead(harness: Harness) -> None:
    """Every kubelet is at the target already, as after `apt upgrade`. The control plane still upgrades."""
    nodes = [CP, W1]
    create_cluster(nodes, settings=PINNED)
    for node in nodes:
        node.run("install", *(f"/opt/kubernetes/new/{name}" for name in BINARIES), "/usr/bin")
        node.run("systemctl", "restart", "kubelet")
    wait_for("the new kubelets", lambda: all(node.state() == NodeState(NEW) for node in nodes))
    wait_for("the static pods", lambda: control_plane_is_ready(4))
    assert_control_plane_runs(OLD, nodes)
    worker = W1.fingerprint()
    # Its API server makes it a control plane, whatever its labels.
    kubectl("label", "node", CP.name, "node-role.kubernetes.io/control-plane-")

    assert_says(harness.upgrade(), f"{OLD} (kubelet {NEW})")
    assert_control_plane_runs(NEW, nodes)
    assert_add_on_runs(NEW, "daemonset/kube-proxy")
    assert_same((CP.state(), CP.snapshot_modes(), W1.fingerprint()), (NodeState(NEW), ["600"], worker))
