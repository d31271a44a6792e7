"""Canaries, gates, hooks and rollback."""

from collections.abc import Iterator
from contextlib import contextmanager

from checks import assert_same, assert_says, assert_upgraded
from cluster import (
    CP,
    FIXTURES,
    NEW,
    OLD,
    W1,
    W2,
    WORKERS,
    NodeState,
    create_refit_namespace,
    get,
    kubectl,
    workload_pods,
)
from harness import ONLY_W1, Harness
from processes import wait_for
from registry import scenario
from starts import Start


@contextmanager
def applied(fixture: str) -> Iterator[None]:
    kubectl("apply", "--filename", FIXTURES / fixture)
    try:
        yield
    finally:
        kubectl("delete", "--filename", FIXTURES / fixture, "--cascade=foreground")


@scenario(Start.OLD_WORKERS)
def failing_canary(harness: Harness) -> None:
    """A canary whose DaemonSet pod stops being Ready is restored, and the other worker is untouched."""

    def await_daemons() -> None:
        wait_for("the daemons", lambda: get("daemonset", "picky")["status"]["numberReady"] == len(WORKERS))

    with applied("picky-daemon.yaml"):
        await_daemons()
        before = {worker: worker.fingerprint() for worker in WORKERS}
        printed = harness.upgrade("--canary=1", "--soak=5m", "--gate-timeout=20s", status=1)
        await_daemons()

    canary, other = (W1, W2) if "Applying" in W1.phases() else (W2, W1)
    assert_says(
        printed, "Halted", "DaemonSet default/picky has no Ready pod on the node", f"Ready at {OLD} again"
    )
    assert_says(canary.phases(), "Draining Reverting Restoring Restored")
    assert_same((canary.state(), canary.files()), (NodeState(OLD), before[canary].files))
    assert_same((other.state(), other.fingerprint()), (NodeState(OLD), before[other]))


@scenario(Start.OLD_WORKERS)
def hook_and_reboot(harness: Harness) -> None:
    """A Job runs on the worker before its drain and before its uncordon, with a reboot between."""
    before = W1.boot_id()
    W1.run("rm", "-f", "/var/log/witness")
    create_refit_namespace()
    with applied("hook.yaml"):
        hooks = ["--before-drain=witness", "--before-uncordon=witness", "--hooks-on-node"]
        harness.upgrade(ONLY_W1, "--reboot", *hooks)

    assert_upgraded(W1)
    assert W1.boot_id() != before
    assert_says(
        W1.phases(), "BeforeDrain Draining Applying Rebooting Verifying BeforeUncordon Gating Succeeded"
    )
    assert_same(
        W1.run("cat", "/var/log/witness").splitlines(),
        [f"before-drain w1 {OLD} {NEW} Kubernetes {OLD}", f"before-uncordon w1 {OLD} {NEW} Kubernetes {NEW}"],
    )


@scenario(Start.OLD_WORKERS)
def rollback(harness: Harness) -> None:
    """`refit rollback` drains both workers and puts their files back, and the control plane stays."""
    before = {worker: worker.files() for worker in WORKERS}
    harness.upgrade()
    pods = workload_pods()
    with harness.refit("rollback", "--yes") as refit:
        assert_says(refit.ends_with(0), f"Roll back 2 workers to {OLD}", "RolledBack: 2 of 2 workers")

    for worker in WORKERS:
        assert_same((worker.state(), worker.files()), (NodeState(OLD), before[worker]))
        assert not worker.unit_is_enabled()
    assert_same(CP.state(), NodeState(NEW))
    assert not pods.keys() & workload_pods().keys(), "a pod was not evicted"
