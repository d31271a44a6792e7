"""Stops the agent's unit from outside, at a chosen point of its journal."""

import json
import os
import signal
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from cluster import Node
from processes import Running, wait_for

UNIT_PROCESSES = "sys/fs/cgroup/systemd/system.slice/refit-agent.service/cgroup.procs"


@dataclass(frozen=True)
class Moment:
    phase: str
    once: Callable[[Path], object] = lambda _: True
    """Given the node's root folder. It picks a point within the phase."""


def writing(path: str) -> Callable[[Path], bool]:
    return lambda root: (root / f"{path}.refit-new".lstrip("/")).exists()


def open_work(root: Path) -> Any:
    with suppress(FileNotFoundError):
        return json.loads((root / "var/lib/refit/journal.json").read_text())["work"]
    return None


def agent_process(root: Path) -> int:
    """By its id outside the node, which is what the node's cgroup shows to this process."""
    for process in (root / UNIT_PROCESSES).read_text().split():
        with suppress(FileNotFoundError, ProcessLookupError):
            # A child looks the same until it has started its own program, but its parent is not systemd.
            name, _, parent = Path(f"/proc/{process}/stat").read_text().split()[1:4]
            if name == "(refit-agent)" and parent == root.parent.name:
                return int(process)
    raise AssertionError("the unit has no agent")


@contextmanager
def frozen(refit: Running, node: Node, moment: Moment, after_starts: int = 0) -> Iterator[int]:
    """Yields the agent's process, which goes on afterwards if it still lives."""
    root = node.path("/")

    def has_come() -> bool:
        assert refit.process.poll() is None, f"it ended before {moment.phase}:\n{refit.printed()}"
        work = open_work(root)
        # Only a restore's phase is an object, with its name as the key.
        is_in_phase = work and moment.phase in (
            [work["phase"]] if isinstance(work["phase"], str) else work["phase"]
        )
        return bool(is_in_phase and work["starts"] > after_starts and moment.once(root))

    wait_for(f"the phase {moment.phase}", has_come, seconds=600, pause=0.005)
    agent = agent_process(root)
    os.kill(agent, signal.SIGSTOP)
    try:
        assert has_come(), f"the agent was stopped too late for {moment.phase}"
        yield agent
    finally:
        with suppress(ProcessLookupError):
            os.kill(agent, signal.SIGCONT)


def kill_at_each(refit: Running, node: Node, *moments: Moment) -> None:
    """The moments are of one step, which systemd starts again after each."""
    for starts, moment in enumerate(moments):
        with frozen(refit, node, moment, starts) as agent:
            os.kill(agent, signal.SIGKILL)
