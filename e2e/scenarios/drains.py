"""Nodes whose pods have nowhere to go, or that have no room for the agent."""

from checks import assert_cluster_upgraded, assert_same, assert_says, assert_upgraded
from cluster import CP, KUBELET_FILES, OLD, W1, NodeState, get, kubectl
from harness import ONLY_W1, Harness
from kubeadm import create_cluster
from processes import wait_for
from registry import scenario
from starts import Start
from workload import await_workload, deploy_workload, dns_away_at_most


@scenario(Start.NO_CLUSTER, long=True)
def one_node(harness: Harness) -> None:
    """A cluster of one node is refused while its budget forbids a drain, then upgrades and keeps its DNS."""
    create_cluster([CP])
    kubectl("taint", "nodes", CP.name, "node-role.kubernetes.io/control-plane-")
    deploy_workload()
    with dns_away_at_most(10, harness):
        before = CP.fingerprint(), get("pods")["items"]
        assert_says(
            harness.upgrade(status=1), "is on the only node", "--drain never", "certain to be blocked"
        )
        assert_same((CP.fingerprint(), get("pods")["items"]), before)

        kubectl("patch", "pdb", "web", '--patch={"spec": {"minAvailable": 0}}')
        wait_for("the budget's room", lambda: get("pdb", "web")["status"]["disruptionsAllowed"] == 2)
        assert_says(harness.upgrade(), "no other node can run the cluster's DNS", "evicts 2 pods")
        await_workload()
    assert_cluster_upgraded([CP])


@scenario(Start.OLD_WORKERS, long=True)
def full_node(harness: Harness) -> None:
    """A kubelet at its limit of pods refuses the agent's, and its node stays as it was."""
    file = KUBELET_FILES[0]
    settings = W1.path(file).read_text()

    def restart_with(text: str, limit: int) -> None:
        W1.write(file, text)
        W1.run("systemctl", "restart", "kubelet")
        wait_for("the limit", lambda: get("node", W1.name)["status"]["allocatable"]["pods"] == str(limit))

    pods = len(get("pods", "--all-namespaces", f"--field-selector=spec.nodeName={W1.name}")["items"])
    restart_with(f"{settings}maxPods: {pods}\n", pods)
    printed = harness.upgrade(ONLY_W1, "--step-timeout=25s", status=1)
    assert_says(printed, "its kubelet would refuse the agent's pod", "the kubelet refused its pod: OutOfpods")
    assert_same((W1.state(), W1.update()["host"]), (NodeState(OLD), "Untouched"))

    restart_with(settings, 110)
    harness.upgrade(ONLY_W1)
    assert_upgraded(W1)
