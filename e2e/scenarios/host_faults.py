"""The agent is killed, or its disk fills up, in the middle of its work."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from checks import assert_nothing_is_left_open, assert_same, assert_says, assert_upgraded
from cluster import BINARIES, KUBELET_FILES, OLD, W1, NodeState
from harness import ONLY_W1, Harness
from interruptions import Moment, frozen, kill_at_each, writing
from registry import scenario
from starts import Start

AGENTS_FOLDER, PROGRAMS = "/var/lib/refit", "/opt/bin"


@scenario(Start.OLD_WORKERS, long=True)
def agent_killed(harness: Harness) -> None:
    """A worker's agent is killed in every phase; the worker ends at the new version or whole at the old."""
    before = W1.files()
    back_up, mid_swap = Moment("back-up"), Moment("swap", writing("/usr/bin/kubelet"))

    with harness.start_upgrade(ONLY_W1) as refit:
        mid_restore = Moment("restore", writing("/usr/bin/kubeadm"))
        kill_at_each(refit, W1, back_up, Moment("kubeadm"), Moment("swap"), mid_swap, mid_restore)
        assert_says(refit.ends_with(1), "the agent kept restarting", f"went back to {OLD}")
    assert_same((W1.state(), W1.files()), (NodeState(OLD), before))
    assert_nothing_is_left_open(W1)

    with harness.start_upgrade(ONLY_W1) as refit:
        mid_back_up = Moment("back-up", writing(f"{AGENTS_FOLDER}/backup/kubelet"))
        kill_at_each(refit, W1, mid_back_up, mid_swap, Moment("restart"))
        refit.ends_with(0)
    assert_upgraded(W1)
    assert_nothing_is_left_open(W1)

    with harness.refit("rollback", "--yes") as refit:
        kill_at_each(refit, W1, Moment("roll-back"), Moment("roll-back", writing("/usr/bin/kubelet")))
        refit.ends_with(0)
    assert_same((W1.state(), W1.files()), (NodeState(OLD), before))
    assert_nothing_is_left_open(W1)


@contextmanager
def small_disks() -> Iterator[None]:
    """One for the agent's folder, and one for the binaries, to which /usr/bin then leads."""
    with ExitStack() as undo:
        for folder, size in [(AGENTS_FOLDER, "700M"), (PROGRAMS, "450M")]:
            W1.run("mount", "--mkdir", "--types=tmpfs", f"--options=size={size}", "tmpfs", folder)
            undo.callback(W1.run, "umount", "--lazy", folder)
        for name in BINARIES:
            W1.run("mv", f"/usr/bin/{name}", PROGRAMS)
            W1.run("ln", "--symbolic", f"{PROGRAMS}/{name}", "/usr/bin")
            undo.callback(W1.run, "cp", "--remove-destination", f"{PROGRAMS}/{name}", "/usr/bin")
        yield


def fill(folder: str, leaving: int = 0) -> None:
    free = int(W1.run("df", "--block-size=1", "--output=avail", folder).split()[1])
    W1.run("fallocate", f"--length={free - leaving}", f"{folder}/filler")


@scenario(Start.OLD_WORKERS, long=True)
def full_disk(harness: Harness) -> None:
    """A disk that fills up while staging, before a journal entry or mid-swap leaves the worker whole."""
    settings = W1.run("cat", *KUBELET_FILES)

    def assert_whole_and_make_room() -> None:
        assert_same((W1.state(), W1.run("cat", *KUBELET_FILES)), (NodeState(OLD), settings))
        for name in BINARIES:
            W1.run("cmp", f"/usr/bin/{name}", f"/opt/kubernetes/old/{name}")
        assert_nothing_is_left_open(W1)
        W1.run("rm", "--force", "--recursive", f"{AGENTS_FOLDER}/backup")
        W1.run("rm", "--force", f"{AGENTS_FOLDER}/filler", f"{PROGRAMS}/filler")

    with small_disks():
        fill(AGENTS_FOLDER, leaving=100 << 20)
        assert_says(harness.upgrade(ONLY_W1, status=1), f"[Disk] {AGENTS_FOLDER} has 99 MiB free")
        printed = harness.upgrade(ONLY_W1, "--ignore-preflight-errors=Disk", status=1)
        assert_says(printed, "No space left on device")
        assert_whole_and_make_room()

        mid_swap = Moment("swap", writing(f"{PROGRAMS}/kubeadm"))
        # The swap ends, and the journal cannot say so.
        with harness.start_upgrade(ONLY_W1) as refit:
            with frozen(refit, W1, mid_swap):
                fill(AGENTS_FOLDER)
            assert_says(refit.ends_with(1), "journal.json: No space left on device", f"went back to {OLD}")
        assert_whole_and_make_room()

        # The new kubeadm is in place, and there is no room for the old one beside it.
        with harness.start_upgrade(ONLY_W1) as refit:
            with frozen(refit, W1, Moment("swap", writing(f"{PROGRAMS}/kubelet"))):
                fill(AGENTS_FOLDER)
                fill(PROGRAMS)
            assert_says(refit.ends_with(1), "No space left on device", f"went back to {OLD}")
        assert_whole_and_make_room()
