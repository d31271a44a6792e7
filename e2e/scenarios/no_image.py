"""Commands that bring the agent to the nodes themselves."""

import base64
import gzip
import json
from contextlib import AbstractContextManager

from checks import assert_cluster_upgraded, assert_same, assert_says, assert_upgraded
from cluster import BED, CP, NEW, NODES, OLD, VM, W1, get, kubectl
from harness import Harness
from kubeadm import create_cluster
from processes import Running, background, output, wait_for
from registry import scenario
from scenarios.virtual_machine import PROGRAMS
from starts import Start, stop_sharing

PARTS = ("configmaps", "--all-namespaces", "--selector=refit.dev/agent-part")


def start(harness: Harness, *arguments: str) -> AbstractContextManager[Running]:
    """Only a debug build has to be told of an agent."""
    has_agent = "carries no agent" not in output([BED, "run", harness.program, "doctor", "--output=json"])
    file = [] if has_agent else [f"REFIT_AGENT_FILE={harness.program.with_name('refit-agent')}"]
    harness.runs += 1
    log = harness.logs / f"refit-{harness.runs}.log"
    return background([BED, "run", "env", *file, harness.program, *arguments], log)


def refit(harness: Harness, *arguments: str) -> str:
    with start(harness, *arguments) as running:
        return running.ends_with(0)


@scenario(Start.OLD_CLUSTER)
def no_image(harness: Harness) -> None:
    """A cluster is planned, upgraded and cleaned with no image, and an altered agent is not run."""
    stop_sharing()
    assert_says(refit(harness, "plan"), f"kube-apiserver           {OLD}", "refit plan --to latest")
    assert_same(get(*PARTS)["items"], [])

    # Closed for a while, so that the command waits with its parts in place.
    with start(harness, "upgrade", f"--to={NEW}", "--yes", "--window=Mon 00:00-00:01") as waiting:
        waiting.wait_for("the staging", lambda: staged() == len(NODES))
        part = get(*PARTS)["items"][-1]
        [(key, content)] = part["binaryData"].items()
        # gzip joins whatever follows its first member.
        part["binaryData"][key] = base64.b64encode(base64.b64decode(content) + gzip.compress(b"x")).decode()
        kubectl("replace", "--force", "--filename=-", stdin=json.dumps(part))
        kubectl("delete", "nodeupdate", W1.name, "--namespace=refit-system")
        assert_says(waiting.ends_with(1), "does not match its SHA-256, and was not run")

    refit(harness, "upgrade", f"--to={NEW}", "--yes", "--reset")
    assert_cluster_upgraded()
    [snapshot] = json.loads(refit(harness, "history", "last", "--output=json"))["snapshots"]
    CP.run("test", "-s", snapshot["path"])

    refit(harness, "uninstall", "--yes", "--delete-etcd-snapshots")
    wait_for("the pods' end", lambda: not get("pods", "--namespace=refit-system")["items"])
    assert_same(get(*PARTS)["items"], [])
    # The kubelet removes the ended containers within a minute or so.
    search = ("find", "/var/lib", "/etc/systemd", "-ignore_readdir_race", "-name", "refit*")
    wait_for("clean hosts", lambda: not any(node.run(*search) for node in NODES), seconds=300, pause=10)


def staged() -> int:
    if "nodeupdates" not in kubectl("get", "crds", "--output=name"):
        return 0
    updates = get("nodeupdates", "--namespace=refit-system")["items"]
    return sum(each.get("status", {}).get("phase") == "Staged" for each in updates)


@scenario(Start.NO_CLUSTER, long=True, extras=("vm",), programs=PROGRAMS)
def no_image_virtual_machine(harness: Harness) -> None:
    """Debian 13 with cgroup v2 upgrades with no image."""
    create_cluster([CP, VM], new_control_plane=True)
    refit(harness, "upgrade", f"--to={NEW}", "--yes")
    assert_upgraded(VM)
