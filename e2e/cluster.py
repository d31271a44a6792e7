"""The bed's cluster and its hosts, as the scenarios see them."""

import json
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from processes import output

Json = dict[str, Any]

HERE = Path(__file__).resolve().parent
BED = HERE / "bed/bed.sh"
FIXTURES = HERE / "fixtures"
FOLDER = Path(os.environ.get("REFIT_E2E_DIR") or HERE.parent / "target/e2e").resolve()
BUILT = FOLDER / "built"
STATE = FOLDER / "lanes" / os.environ.get("REFIT_E2E_LANE", "1")
SITE = STATE / "site"
"""What this lane's mirror serves."""

DEFAULT_RELEASES = ("v1.32.3", "v1.33.4")
# A scenario's process gets those that it names.
OLD, NEW, *LATER = os.environ.get("REFIT_E2E_RELEASES", "").split() or DEFAULT_RELEASES

BINARIES = ["kubeadm", "kubelet", "kubectl"]
MANIFESTS = "/etc/kubernetes/manifests"
BALANCER, REGISTRY = "10.200.0.1", "10.200.0.2"
KUBELET_FILES = ["/var/lib/kubelet/config.yaml", "/var/lib/kubelet/kubeadm-flags.env"]


def programs(release: str) -> Path:
    return BUILT / f"site/release/{release}/bin/linux/amd64"


def kubectl(*arguments: str | Path, stdin: str = "") -> str:
    return output([BED, "run", "kubectl", *arguments], stdin)


def apply(manifest: str) -> None:
    kubectl("apply", "--server-side", "--force-conflicts", "--filename=-", stdin=manifest)


def create_refit_namespace() -> None:
    apply("apiVersion: v1\nkind: Namespace\nmetadata: {name: refit-system}")


def stored(config_map: str, key: str) -> str:
    return str(get("configmap", config_map, "--namespace=kube-system")["data"][key])


def store(config_map: str, key: str, text: str) -> None:
    patch = json.dumps({"data": {key: text}})
    kubectl("patch", "configmap", config_map, "--namespace=kube-system", f"--patch={patch}")


def get(*arguments: str) -> Any:
    return json.loads(kubectl("get", "--request-timeout=10s", "--output=json", *arguments))


def condition(resource: Any, kind: str) -> Any:
    return next((each for each in resource["status"].get("conditions", []) if each["type"] == kind), {})


def control_plane_is_ready(count: int) -> bool:
    """With this many static pods."""
    pods = get("pods", "--namespace=kube-system", "--selector=tier=control-plane")["items"]
    return [condition(pod, "Ready").get("status") for pod in pods] == ["True"] * count


def rollout_phase() -> Any:
    return get("clusterupgrade", "cluster", "--namespace=refit-system").get("status", {}).get("phase")


def running_agents() -> list[str]:
    pods = get("pods", "--namespace=refit-system")["items"]
    return [pod["metadata"]["name"] for pod in pods if pod["status"]["phase"] in ("Pending", "Running")]


def workload_pods() -> dict[str, str]:
    """The node of each pod that is not on its way out."""
    pods = get("pods", "--selector=app=web")["items"]
    staying = (pod for pod in pods if "deletionTimestamp" not in pod["metadata"])
    return {pod["metadata"]["name"]: pod["spec"].get("nodeName", "") for pod in staying}


@dataclass(frozen=True)
class NodeState:
    version: str
    ready: bool = True
    cordoned: bool = False


@dataclass(frozen=True)
class Fingerprint:
    """Differs if a file was replaced, a unit was added or the kubelet was restarted."""

    files: str
    units: str
    kubelet_run: str


@dataclass(frozen=True)
class Node:
    name: str

    def run(self, *command: str, stdin: str = "") -> str:
        return output([BED, "exec", self.name, *command], stdin)

    def pid(self) -> str:
        return output([BED, "pid", self.name]).strip()

    def path(self, inside: str) -> Path:
        """One of its files, as seen from outside."""
        return Path(f"/proc/{self.pid()}/root{inside}")

    def write(self, path: str, text: str, mode: str = "644") -> None:
        self.run("install", "-D", f"--mode={mode}", "/dev/stdin", path, stdin=text)

    def address(self) -> str:
        return output([BED, "address", self.name]).strip()

    def cut_power_and_boot(self) -> None:
        output([BED, "reboot", self.name], seconds=1200)

    def state(self) -> NodeState:
        node = get("node", self.name)
        return NodeState(
            version=node["status"]["nodeInfo"]["kubeletVersion"],
            ready=condition(node, "Ready").get("status") == "True",
            cordoned=node["spec"].get("unschedulable", False),
        )

    def boot_id(self) -> str:
        return str(get("node", self.name)["status"]["nodeInfo"]["bootID"])

    def phases(self) -> str:
        """Those that its NodeUpdate has been through."""
        return " ".join(entry["phase"] for entry in self.update()["history"])

    def has_reported_since_boot(self) -> bool:
        return self.boot_id() == self.run("cat", "/proc/sys/kernel/random/boot_id").strip()

    def update(self) -> Any:
        """The status of its NodeUpdate."""
        return get("nodeupdate", self.name, "--namespace=refit-system").get("status", {})

    def journal(self) -> Any:
        """Empty on a host that the agent has never seen."""
        path = "/var/lib/refit/journal.json"
        return json.loads(self.run("sh", "-c", f"[ ! -e {path} ] || cat {path}") or "{}")

    def logs(self) -> str:
        """By the command that Refit's messages give."""
        return self.run("journalctl", "-u", "kubelet", "-u", "refit-*", "--output=short-precise")

    def snapshot_modes(self) -> list[str]:
        return self.run("find", "/var/lib/refit", "-path", "*/etcd/*", "-printf", r"%m\n").split()

    def answer(self, step: str) -> Any:
        """The report that its journal holds for a step, if any."""
        return self.journal().get("answers", {}).get(step)

    def host_phase(self) -> Any:
        return (self.journal().get("work") or {}).get("phase")

    def unit_is_enabled(self) -> bool:
        return "refit-agent.service" in self.run("ls", "/etc/systemd/system/multi-user.target.wants")

    def files(self) -> str:
        """The checksum of every file that an upgrade replaces."""
        paths = [*(f"/usr/bin/{name}" for name in BINARIES), *KUBELET_FILES, MANIFESTS]
        return self.run("find", *paths, "-type", "f", "-exec", "cksum", "{}", "+")

    def fingerprint(self) -> Fingerprint:
        units = self.run("find", "/etc/systemd/system", "-printf", r"%p %C@\n")
        return Fingerprint(
            self.files(), units, self.run("systemctl", "show", "-p", "InvocationID", "kubelet")
        )


CP, W1, W2 = NODES = [Node("cp"), Node("w1"), Node("w2")]
WORKERS = [W1, W2]
VM = Node("vm")
CONTROL_PLANES = [CP, Node("cp2"), Node("cp3")]
"""The last two exist only in scenarios that ask for them."""
BALANCED_NODES = [*CONTROL_PLANES, W1]
