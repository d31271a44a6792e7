"""Refit under test, and the states of the cluster that scenarios start from."""

import json
import sys
import tarfile
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from pathlib import Path
from typing import IO

from cluster import (
    BED,
    BINARIES,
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
    workload_pods,
)
from processes import CommandError, Running, background, output, wait_for

MIRROR_SOURCE = "https://mirror.refit.test/release"
FOLDER_SOURCE = "file:///opt/kubernetes/new"
IMAGE_SOURCE = f"image:refit.test/binaries:{NEW}"

# The bed has one version of etcd, with probes of its own, and no CoreDNS.
BED_FLAGS = [
    "--skip-etcd",
    "--kubeadm-patches=/etc/kubeadm-patches",
    "--kubeadm-skip-phases=addon/coredns",
    "--ignore-preflight-errors=CoreDNSUnsupportedPlugins,CoreDNSMigration",
]


class Harness:
    def __init__(self, archive: Path) -> None:
        self.archive = archive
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

    def start_upgrade(self, source: str, *flags: str, to: str = NEW) -> AbstractContextManager[Running]:
        return self.refit("upgrade", f"--to={to}", f"--source={source}", "--yes", *BED_FLAGS, *flags)

    def upgrade(self, source: str, *flags: str, to: str = NEW, status: int = 0) -> str:
        with self.start_upgrade(source, *flags, to=to) as refit:
            return refit.ends_with(status)

    @contextmanager
    def polling_client(self) -> Iterator[Running]:
        """It calls from the control plane's host, so no drain can evict it."""
        address = get("service", "web")["spec"]["clusterIP"]
        wait_for("the Service", lambda: CP.run("curl", "--fail", "--max-time", "1", address))
        command = ["nsenter", "-t", CP.pid(), "-n", sys.executable, str(FIXTURES / "client.py"), address]
        with background(command, LOGS / f"{self.scenario}-client.log") as client:
            wait_for("the client's first request", client.printed)
            yield client

    def given_old_cluster(self) -> None:
        if is_up() and CP.state().version != OLD:
            self.take_down()
        self.prepare()

    def given_old_workers(self) -> None:
        """The control plane is new. Its upgrade is slow, so workers are put back by hand instead."""
        self.prepare()
        if CP.state().version != NEW:
            self.upgrade(FOLDER_SOURCE, "--selector=node-role.kubernetes.io/control-plane")
        for worker in WORKERS:
            if worker.state().version != OLD:
                put_back(worker)

    def given_new_cluster(self) -> None:
        self.prepare()
        if any(node.state().version != NEW for node in NODES):
            self.upgrade(FOLDER_SOURCE)

    def given_workload_on(self, node: Node) -> None:
        """So that the node's drain has something to evict."""
        if node.name not in workload_pods().values():
            kubectl("delete", "pod", next(iter(workload_pods())), "--wait=false")
            wait_for(f"a pod on {node.name}", lambda: node.name in workload_pods().values())
        kubectl("wait", "pdb/web", "--for=jsonpath={.status.currentHealthy}=2", "--timeout=180s")

    def prepare(self) -> None:
        if self.is_prepared:
            return
        if not is_up():
            output([BED, "down"])
            output([BED, "up"])
        for node in NODES:
            node.load(self.archive)
        kubectl("apply", "--filename", FIXTURES / "workload.yaml")
        kubectl("rollout", "status", "deployment/web", "--timeout=180s")
        command: list[str | Path] = [BED, "run", sys.executable, FIXTURES / "mirror.py", "10.200.0.1"]
        mirror = self.services.enter_context(background([*command, FOLDER / "mirror"], LOGS / "mirror.log"))
        wait_for("the mirror", lambda: "listening" in mirror.printed())
        self.is_prepared = True

    def take_down(self) -> None:
        self.services.close()
        self.is_prepared = False
        output([BED, "down"])


def is_up() -> bool:
    try:
        return len(get("nodes")["items"]) == len(NODES)
    except CommandError:
        return False


def put_back(worker: Node) -> None:
    """Restores by hand from the backup that the agent keeps, as docs/agent.md describes."""
    worker.run("systemctl", "stop", "kubelet")
    worker.run("install", *(f"/var/lib/refit/backup/{name}" for name in BINARIES), "/usr/bin")
    for path in KUBELET_FILES:
        worker.run("cp", f"/var/lib/refit/backup/{Path(path).name}", path)
    worker.run("systemctl", "start", "kubelet")
    wait_for(f"{worker.name} at {OLD}", lambda: worker.state() == NodeState(OLD))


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
