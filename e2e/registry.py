"""The list of scenarios."""

import importlib
import os
import pkgutil
import shutil
from collections.abc import Callable
from dataclasses import dataclass

import scenarios
from cluster import DEFAULT_RELEASES
from harness import Harness
from starts import Start

Steps = Callable[[Harness], None]


@dataclass(frozen=True)
class Scenario:
    start: Start
    steps: Steps
    long: bool
    """It runs only with `--all`, or by name."""
    releases: tuple[str, ...]
    """The one that it starts from, and those that it goes to."""
    extras: tuple[str, ...]
    """What else `bed.sh build` must make."""
    programs: tuple[str, ...]
    """What it runs on this machine, beyond the bed's own needs."""

    @property
    def name(self) -> str:
        return self.steps.__name__.replace("_", "-")

    @property
    def claim(self) -> str:
        return self.steps.__doc__ or ""

    @property
    def parts(self) -> tuple[str, ...]:
        return self.releases + self.extras

    def reason_to_skip(self) -> str | None:
        if "etcd-3.6" in self.extras and not os.environ.get("ETCD_36"):
            return "neither Debian nor conda-forge has etcd 3.6; set ETCD_36 to the path of one"
        if missing := [program for program in self.programs if not shutil.which(program)]:
            return f"PATH lacks {' and '.join(missing)}"
        return None


_registered: list[Scenario] = []


def scenario(
    start: Start,
    *,
    long: bool = False,
    releases: tuple[str, ...] = DEFAULT_RELEASES,
    extras: tuple[str, ...] = (),
    programs: tuple[str, ...] = (),
) -> Callable[[Steps], Steps]:
    def register(steps: Steps) -> Steps:
        _registered.append(Scenario(start, steps, long, releases, extras, programs))
        return steps

    return register


def load() -> list[Scenario]:
    for module in pkgutil.iter_modules(scenarios.__path__):
        importlib.import_module(f"scenarios.{module.name}")
    return _registered


def sharing_clusters(chosen: list[Scenario]) -> list[list[Scenario]]:
    """Those of one file and one layout share a cluster, so each always follows the same others.

    The slowest groups come first, and the lanes end at about the same time.
    """
    groups: dict[object, list[Scenario]] = {}
    for each in chosen:
        shared = each.steps.__module__, each.start.layout, each.releases
        groups.setdefault(each.name if each.start == Start.NO_CLUSTER else shared, []).append(each)

    def minutes(group: list[Scenario]) -> int:
        return sum(
            each.start.minutes * (sum(part.startswith("v1.") for part in each.parts) - 1)
            + 10 * ("vm" in each.extras)
            for each in group
        )

    return sorted(groups.values(), key=minutes, reverse=True)
