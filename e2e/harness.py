"""Refit under test, and the states of the cluster that scenarios start from."""

import json
import sys
import tarfile
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from enum import IntEnum, auto
from pathlib import Path
from typing import IO

from cluster import (
    BALANCED_NODES,
    BED,
    BINARIES,
    CONTROL_PLANES,
    CP,
    FIXTURES,
    FOLDER,
    KUBELET_FILES,
    LOGS,
    NEW,
    NODES,
    OLD,
    WORKERS,
    Node,
    NodeState,
    get,
    kubectl,
)
from processes import CommandError, Running, background, output, wait_for

MIRROR_SOURCE = "https://mirror.refit.test/release"
FOLDER_SOURCE = "file:///opt/kubernetes/new"
IMAGE_SOURCE = f"image:refit.test/binaries:{NEW}"

ONLY_CONTROL_PLANES = "--selector=node-role.kubernetes.io/control-plane"
ONLY_W1 = "--selector=kubernetes.io/hostname=w1"
RELEASE = FOLDER / f"mirror/site/release/{NEW}/bin/linux/amd64"

PATCHES = "/etc/kubeadm-patches"

# The bed has one version of etcd, with probes of its own. Restarting it only takes time.
BED_FLAGS = ["--skip-etcd", f"--kubeadm-patches={PATCHES}"]
BED_POLICY = {"kubeadm": {"skipEtcd": True, "patches": PATCHES}}


class Start(IntEnum):
    """The state that a scenario begins in. Scenarios run in this order, which needs the fewest clusters."""

    OLD_CLUSTER = auto()
    NEW_CLUSTER = auto()
    OLD_WORKERS = auto()
    THREE_CONTROL_PLANES = auto()
    """And one worker, behind a load balancer, with no workload."""
    THREE_NEW_CONTROL_PLANES = auto()


class Harness:
    def __init__(self, archive: Path, programs: Path) -> None:
        self.archive = archive
        self.programs = programs
        self.program = FOLDER / "refit"
        self.image = extract_refit(archive, self.program)
        self.scenario = ""
        self.runs = 0
        self.is_prepared = False
        self.services = ExitStack()

    def refit(self, *arguments: str) -> AbstractContextManager[Running]:
        self.runs += 1
        command: list[str | Path] = [BED, "run", self.program, *arguments, f"--agent-image={self.image}"]
        return background(command, LOGS / f"{self.scenario}-refit-{self.runs}.log")

    @contextmanager
    def operator(self, *flags: str) -> Iterator[Running]:
        """It is stopped as a kubelet would stop it, so that the next scenario finds its Lease free."""
        with self.refit("run", "--metrics-bind-address=0", "--health-probe-bind-address=0", *flags) as refit:
            yield refit
            refit.process.terminate()
            refit.ends_with(0)

    def plan(self, source: str, *flags: str, status: int = 0, restart_etcd: bool = False) -> str:
        with self.refit("plan", *goal(source, restart_etcd), *flags) as refit:
            return refit.ends_with(status)

    def start_upgrade(
        self, source: str, *flags: str, restart_etcd: bool = False
    ) -> AbstractContextManager[Running]:
        return self.refit("upgrade", *goal(source, restart_etcd), "--yes", *flags)

    def upgrade(self, source: str, *flags: str, status: int = 0, restart_etcd: bool = False) -> str:
        with self.start_upgrade(source, *flags, restart_etcd=restart_etcd) as refit:
            return refit.ends_with(status)

    @contextmanager
    def polling_client(self) -> Iterator[Running]:
        """It calls from the control plane's host, so no drain can evict it."""
        address = get("service", "web")["spec"]["clusterIP"]
        wait_for("the Service", lambda: CP.run("curl", "--fail", "--max-time", "1", address))
        command = ["nsenter", "-t", CP.pid(), "-n", sys.executable, str(FIXTURES / "client.py"), address]
        with background(command, LOGS / f"{self.scenario}-client.log") as client:
            client.wait_for("the client's first request", client.printed)
            yield client

    def reach(self, start: Start) -> None:
        if start in (Start.THREE_CONTROL_PLANES, Start.THREE_NEW_CONTROL_PLANES):
            self.reach_three_control_planes(OLD if start == Start.THREE_CONTROL_PLANES else NEW)
            return
        if not is_up(NODES) or (start == Start.OLD_CLUSTER and CP.state().version != OLD):
            self.take_down()
            output([BED, "up"])
        self.prepare()
        if start == Start.NEW_CLUSTER and any(node.state().version != NEW for node in NODES):
            self.upgrade(FOLDER_SOURCE)
        if start == Start.OLD_WORKERS:
            # A control plane's upgrade is slow, so it stays new and the workers are put back.
            if CP.state().version != NEW:
                self.upgrade(FOLDER_SOURCE, ONLY_CONTROL_PLANES)
            for worker in WORKERS:
                if worker.state().version != OLD:
                    put_back(worker)
        await_workload()

    def reach_three_control_planes(self, version: str) -> None:
        if not is_up(BALANCED_NODES) or CP.state().version not in (OLD, version):
            self.take_down()
            output([BED, "up", "1", "balanced"])
            for node in CONTROL_PLANES[1:]:
                output([BED, "add-control-plane", node.name])
        for node in BALANCED_NODES:
            node.load(self.archive)
        if CP.state().version != version:
            self.upgrade(FOLDER_SOURCE)

    def prepare(self) -> None:
        if self.is_prepared:
            return
        for node in NODES:
            node.load(self.archive)
        for worker in WORKERS:
            worker.load(FOLDER / f"images/binaries_{NEW}.tar")
        kubectl("apply", "--filename", FIXTURES / "workload.yaml")
        command: list[str | Path] = [BED, "run", sys.executable, FIXTURES / "mirror.py", "10.200.0.1"]
        mirror = self.services.enter_context(background([*command, FOLDER / "mirror"], LOGS / "mirror.log"))
        mirror.wait_for("the mirror", lambda: "listening" in mirror.printed())
        self.is_prepared = True

    def take_down(self) -> None:
        self.services.close()
        self.is_prepared = False
        output([BED, "down"])


def goal(source: str, restart_etcd: bool) -> list[str]:
    flags = [flag for flag in BED_FLAGS if not (restart_etcd and flag == "--skip-etcd")]
    return [f"--to={NEW}", f"--source={source}", *flags]


def pins() -> list[str]:
    """Flags that pin the new release's true digests."""
    return [f"--digest={name}={(RELEASE / f'{name}.sha256').read_text().strip()}" for name in BINARIES]


def await_workload() -> None:
    wait_for("the workload", lambda: get("pdb", "web")["status"]["currentHealthy"] == 2)


def is_up(nodes: list[Node]) -> bool:
    """With these nodes, and no others."""
    try:
        return {Node(each["metadata"]["name"]) for each in get("nodes")["items"]} == set(nodes)
    except CommandError:
        return False


def put_back(worker: Node) -> None:
    """Restores by hand from the backup that the agent keeps, as docs/agent.md describes."""
    worker.run("systemctl", "stop", "kubelet")
    install_backup(worker)
    worker.run("systemctl", "start", "kubelet")
    wait_for(f"{worker.name} at {OLD}", lambda: worker.state() == NodeState(OLD))


def install_backup(node: Node) -> None:
    node.run("install", *(f"/var/lib/refit/backup/{name}" for name in BINARIES), "/usr/bin")
    for path in KUBELET_FILES:
        node.run("cp", f"/var/lib/refit/backup/{Path(path).name}", path)


def extract_refit(archive: Path, destination: Path) -> str:
    """Takes the command from the image, so that what runs is what ships. Returns the image's name."""

    def member(tar: tarfile.TarFile, name: str) -> IO[bytes]:
        file = tar.extractfile(name)
        assert file, f"{archive} lacks {name}"
        return file

    with tarfile.open(archive) as image:

        def blob(digest: str) -> IO[bytes]:
            return member(image, "blobs/" + digest.replace(":", "/"))

        [manifest] = json.load(member(image, "index.json"))["manifests"]
        [layer] = json.load(blob(manifest["digest"]))["layers"]
        with tarfile.open(fileobj=blob(layer["digest"])) as files:
            destination.write_bytes(member(files, "./usr/local/bin/refit").read())
    destination.chmod(0o755)
    return str(manifest["annotations"]["io.containerd.image.name"])
