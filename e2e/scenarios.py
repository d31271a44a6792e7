"""What Refit promises, shown on real kubelets. The order lets all of them share one cluster."""

from collections.abc import Callable

from cluster import (
    BINARIES,
    CP,
    FIXTURES,
    FOLDER,
    NEW,
    NODES,
    OLD,
    W1,
    W2,
    WORKERS,
    NodeState,
    get,
    kubectl,
    workload_pods,
)
from harness import FOLDER_SOURCE, IMAGE_SOURCE, MIRROR_SOURCE, Harness
from processes import wait_for

SCENARIOS: dict[str, Callable[[Harness], None]] = {}
SHORT_DEADLINE = "--kubelet-timeout=20s"


def scenario(function: Callable[[Harness], None]) -> Callable[[Harness], None]:
    SCENARIOS[function.__name__.replace("_", "-")] = function
    return function


def everything() -> object:
    """Differs if any host, Node or workload pod was disturbed."""
    return [(node.fingerprint(), node.state()) for node in NODES], workload_pods()


def failing_source() -> str:
    script = (FIXTURES / "failing-kubelet.sh").read_text()
    for worker in WORKERS:
        worker.run("install", "-D", "/dev/stdin", "/opt/failing/kubelet", stdin=script)
        worker.run("ln", "-sf", "/opt/kubernetes/new/kubeadm", "/opt/kubernetes/new/kubectl", "/opt/failing")
    return "file:///opt/failing"


def assert_says(text: str, *parts: str) -> None:
    for part in parts:
        assert part in text, f"{part!r} is missing from:\n{text}"


@scenario
def wrong_checksum(harness: Harness) -> None:
    """A wrong checksum changes no host and evicts nothing."""
    harness.given_old_cluster()
    before = everything()
    checksum = FOLDER / f"mirror/site/release/{NEW}/bin/linux/amd64/kubelet.sha256"
    right = checksum.read_text()
    try:
        checksum.write_text("0" * 64)
        printed = harness.upgrade(MIRROR_SOURCE, status=1)
    finally:
        checksum.write_text(right)
    assert_says(printed, "wrong checksum", right.strip())
    assert everything() == before
    assert "staged" not in CP.run("ls", "/var/lib/refit")


@scenario
def whole_cluster(harness: Harness) -> None:
    """The cluster upgrades from a mirror, and a client of its Service loses no request."""
    harness.given_old_cluster()
    pods_before = workload_pods()
    with harness.polling_client() as client:
        harness.upgrade(MIRROR_SOURCE)
        assert client.process.poll() is None, client.printed()
    answers = client.printed().splitlines()
    failures = [answer for answer in answers if not answer.startswith("200 web-")]
    assert not failures, f"{len(failures)} of {len(answers)} requests failed: {failures[:5]}"
    assert not pods_before.keys() & workload_pods().keys(), "a pod outlived its node's drain"
    assert len(set(answers)) > len(pods_before), "no new pod answered"
    print(f"    {len(answers)} requests, none failed")

    assert f'"gitVersion": "{NEW}"' in kubectl("get", "--raw", "/version")
    for node in NODES:
        assert node.state() == NodeState(NEW)
        assert not node.unit_is_enabled()
        for name in BINARIES:
            node.run("cmp", f"/usr/bin/{name}", f"/opt/kubernetes/new/{name}")
            node.run("cmp", f"/var/lib/refit/backup/{name}", f"/opt/kubernetes/old/{name}")
    assert CP.run("find", "/var/lib/refit/etcd", "-type", "f", "-printf", "%m") == "600"


@scenario
def second_run(harness: Harness) -> None:
    """A second run changes nothing."""
    harness.given_new_cluster()

    def written() -> object:
        objects = get("clusterupgrades,nodeupdates,leases", "--namespace=refit-system")["items"]
        return [each["metadata"]["resourceVersion"] for each in objects], [node.journal() for node in NODES]

    before = everything(), written()
    harness.upgrade(MIRROR_SOURCE)
    assert (everything(), written()) == before


@scenario
def preflight(harness: Harness) -> None:
    """A flag and a gate that the new kubelet would refuse are named before anything changes."""
    harness.given_old_workers()
    before, defaults = everything(), W1.run("cat", "/etc/default/kubelet")
    # NodeSwap is stable in the new version, and so is missing from --help, but is still accepted.
    flags = "--register-schedulable=true --feature-gates=NodeSwap=true,Retired=true"
    try:
        W1.run("tee", "/etc/default/kubelet", stdin=f"{defaults.strip()} {flags}\n")
        printed = harness.upgrade(FOLDER_SOURCE, "--selector=kubernetes.io/hostname=w1", status=1)
    finally:
        W1.run("tee", "/etc/default/kubelet", stdin=defaults)
    assert_says(printed, "--register-schedulable; remove it from /etc/default/kubelet", "Retired=true")
    assert "NodeSwap" not in printed, printed
    assert everything() == before


@scenario
def failing_kubelet(harness: Harness) -> None:
    """A worker whose new kubelet exits restores itself, and the rollout halts."""
    harness.given_old_workers()
    files, next_worker = W1.files(), W2.fingerprint()
    printed = harness.upgrade(failing_source(), SHORT_DEADLINE, status=1)

    assert W1.state() == NodeState(OLD)
    assert W1.files() == files
    assert not W1.unit_is_enabled()
    assert W1.update()["phase"] == "Restored"
    assert_says("\n".join(W1.update()["hostLog"]), "maxPods")
    assert_says(printed, "Halted", "maxPods")
    assert (W2.state(), W2.fingerprint()) == (NodeState(OLD), next_worker)


@scenario
def power_cut(harness: Harness) -> None:
    """The same, with Refit killed and the worker's power cut just after the swap."""
    harness.given_old_workers()
    files, next_worker = W1.files(), W2.fingerprint()
    with harness.start_upgrade(failing_source(), SHORT_DEADLINE) as refit:
        wait_for("the swap", lambda: W1.host_phase() == "restart", pause=0.1)
        refit.kill()
    W1.cut_power_and_boot()
    W1.run("cmp", "/usr/bin/kubelet", "/opt/failing/kubelet")

    wait_for("the restore", lambda: W1.journal()["answers"].get("apply"))
    assert W1.journal()["answers"]["apply"]["outcome"] == "restored"
    assert W1.has_reported_since_boot()
    assert W1.state() == NodeState(OLD, cordoned=True)
    assert W1.files() == files

    with harness.refit("run", "--metrics-bind-address=0", "--health-probe-bind-address=0"):
        wait_for("the uncordon", lambda: W1.state() == NodeState(OLD))
        wait_for("the halt", lambda: get("clusterupgrades", "-A")["items"][0]["status"]["phase"] == "Halted")
    assert W1.update()["phase"] == "Restored"
    assert (W2.state(), W2.fingerprint()) == (NodeState(OLD), next_worker)


@scenario
def refit_killed(harness: Harness) -> None:
    """Refit and the agent's pod are killed mid-upgrade, from an image; the same command finishes it."""
    harness.given_old_workers()
    harness.given_workload_on(W2)
    for worker in WORKERS:
        worker.load(FOLDER / f"images/binaries_{NEW}.tar")
    with harness.start_upgrade(IMAGE_SOURCE) as refit:
        wait_for("the host's work", W1.host_phase, pause=0.1)
        refit.kill()
    update = W1.journal()["id"]
    kubectl("delete", "pods", "--namespace=refit-system", "--selector=refit.dev/step=apply", "--now")
    assert W1.state().cordoned
    assert W2.state() == NodeState(OLD)

    harness.upgrade(IMAGE_SOURCE)
    assert [node.state() for node in NODES] == [NodeState(NEW)] * len(NODES)
    assert W1.journal()["id"] == update, "the first worker was started over"


@scenario
def api_outage(harness: Harness) -> None:
    """A worker that loses the API server past its deadline keeps its healthy new kubelet."""
    harness.given_old_workers()
    rule = ["OUTPUT", "--protocol=tcp", "--dport=6443", "--jump=REJECT", "--reject-with=tcp-reset"]
    with harness.start_upgrade(
        FOLDER_SOURCE, SHORT_DEADLINE, "--selector=kubernetes.io/hostname=w1"
    ) as refit:
        wait_for("the swap", lambda: W1.host_phase() in ("swap", "restart"), pause=0.1)
        W1.run("iptables", "--insert", *rule)
        try:
            wait_for("the host's verdict", lambda: W1.journal()["answers"].get("apply"))
        finally:
            W1.run("iptables", "--delete", *rule)
        assert_says(W1.journal()["answers"]["apply"]["message"], "is healthy", "could not be asked")
        refit.ends_with(0)
    assert W1.state() == NodeState(NEW)
