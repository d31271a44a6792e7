"""Refit under test. It gets no flag but the target, its image and those that a scenario names."""

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path

from cluster import BED, BINARIES, NEW, SITE
from processes import Running, background
from refit_image import Refit

FOLDER_SOURCE = "file:///opt/kubernetes/new"
BINARIES_IMAGE = f"refit.test/binaries:{NEW}"
FROM_FOLDER, FROM_IMAGE = f"--source={FOLDER_SOURCE}", f"--source=image:{BINARIES_IMAGE}"

ONLY_CONTROL_PLANES = "--selector=node-role.kubernetes.io/control-plane"
ONLY_W1 = "--selector=kubernetes.io/hostname=w1"
RELEASE = SITE / f"release/{NEW}/bin/linux/amd64"

PATCHES = "/etc/kubeadm-patches"
WITH_PATCHES = f"--kubeadm-patches={PATCHES}"


class Harness:
    def __init__(self, refit: Refit, logs: Path) -> None:
        self.program, self.image = refit.program, refit.image
        self.logs = logs
        self.runs = 0
        self.last_flags = {"any that an earlier scenario gave"}

    def refit(self, *arguments: str) -> AbstractContextManager[Running]:
        self.runs += 1
        command: list[str | Path] = [BED, "run", self.program, *arguments, f"--agent-image={self.image}"]
        return background(command, self.logs / f"refit-{self.runs}.log")

    @contextmanager
    def operator(self, *flags: str) -> Iterator[Running]:
        """It is stopped as a kubelet would stop it, so that the next scenario finds its Lease free."""
        with self.refit("run", "--metrics-bind-address=0", "--health-probe-bind-address=0", *flags) as refit:
            yield refit
            refit.process.terminate()
            refit.ends_with(0)

    def plan(self, *flags: str, to: str = NEW, status: int = 0) -> str:
        with self.refit("plan", f"--to={to}", *self.only(flags)) as refit:
            return refit.ends_with(status)

    def start_upgrade(self, *flags: str, to: str = NEW) -> AbstractContextManager[Running]:
        arguments, self.last_flags = self.only(flags), set(flags)
        return self.refit("upgrade", f"--to={to}", "--yes", *arguments)

    def only(self, flags: Sequence[str]) -> list[str]:
        """A command would keep those of an unfinished run."""
        return [*flags, *["--reset"] * (not self.last_flags.issubset(flags))]

    def upgrade(self, *flags: str, to: str = NEW, status: int = 0) -> str:
        with self.start_upgrade(*flags, to=to) as refit:
            return refit.ends_with(status)

    def start_maintenance(self, *flags: str) -> AbstractContextManager[Running]:
        arguments, self.last_flags = self.only(flags), set(flags)
        return self.refit("maintain", "--yes", *arguments)

    def maintain(self, *flags: str, status: int = 0) -> str:
        with self.start_maintenance(*flags) as refit:
            return refit.ends_with(status)

    def what_is_due(self) -> str:
        with self.refit("plan", "--check-hosts") as refit:
            return refit.ends_with(0)


def pins() -> list[str]:
    """Flags that pin the new release's true digests."""
    return [f"--digest={name}={(RELEASE / f'{name}.sha256').read_text().strip()}" for name in BINARIES]
