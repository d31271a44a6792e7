"""Three control planes and their etcd, behind a load balancer."""

import base64
import json
import re
import shutil
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from checks import (
    assert_cluster_upgraded,
    assert_etcd_runs,
    assert_same,
    assert_says,
    assert_static_pod_runs,
    images_of,
)
from cluster import (
    BALANCED_NODES,
    BALANCER,
    BED,
    BUILT,
    CONTROL_PLANES,
    CP,
    FIXTURES,
    HERE,
    MANIFESTS,
    NEW,
    OLD,
    STATE,
    W1,
    Node,
    NodeState,
    control_plane_is_ready,
    get,
    kubectl,
)
from harness import Harness
from processes import background, wait_for
from registry import scenario
from starts import Start, install_backup, put_back, stop_sharing
from workload import no_request_lost

LONGEST_WAIT = 5
RELEASES = ("v1.30.3", "v1.31.4")
"""Between these, kubeadm changes the format of its ConfigMap and stops mounting /etc/pki."""


@contextmanager
def api_stays_up(harness: Harness, *, retries: bool = True) -> Iterator[None]:
    """A client that writes through the load balancer loses no write, and never waits long."""
    config = json.loads(kubectl("config", "view", "--raw", "--output=json"))
    cluster, user = config["clusters"][0]["cluster"], config["users"][0]["user"]
    assert_same(cluster["server"], f"https://{BALANCER}:6443")
    folder = STATE / "client"
    folder.mkdir(mode=0o700, exist_ok=True)
    (folder / "ca.crt").write_bytes(base64.b64decode(cluster["certificate-authority-data"]))
    identity = (base64.b64decode(user[f"client-{part}-data"]) for part in ("certificate", "key"))
    (folder / "client.pem").write_bytes(b"".join(identity))
    kubectl("create", "configmap", "counter")
    command: list[str | Path] = [BED, "run", sys.executable, FIXTURES / "api_client.py", BALANCER, folder]
    with background(command, harness.logs / "api-client.log") as client:
        client.wait_for("the client's first request", client.printed)
        yield
        # A request that still waits has no line yet.
        seen = len(client.printed())
        client.wait_for("one more request", lambda: len(client.printed()) > seen)
    requests = [line.split() for line in client.printed().splitlines()]
    waits = [float(request[1]) for request in requests]
    assert retries or all(request[2] == "1" for request in requests), "a request had to be repeated"
    print(f"{len(waits)} requests to the API, of which the slowest took {max(waits):.1f} s")
    assert max(waits) <= LONGEST_WAIT


@contextmanager
def without_etcd(node: Node) -> Iterator[None]:
    # Its API server fails with its etcd. Through the balancer its Node stays Ready, and only etcd can tell.
    node.run("sed", "-i", f"s,server: .*,server: https://{BALANCER}:6443,", "/etc/kubernetes/kubelet.conf")
    node.run("systemctl", "restart", "kubelet")
    node.run("mv", f"{MANIFESTS}/etcd.yaml", "/root")
    try:
        wait_for("etcd to stop", lambda: "etcd" not in node.run("ps", "-e", "-o", "comm=").split())
        yield
    finally:
        node.run("mv", "/root/etcd.yaml", MANIFESTS)
    node.run("systemctl", "restart", "kubelet")  # Its API server's back-off has grown to minutes.
    wait_for("the control planes", lambda: control_plane_is_ready(4 * len(CONTROL_PLANES)))


@scenario(Start.THREE_CONTROL_PLANES, long=True, releases=RELEASES)
def etcd_member_down(harness: Harness) -> None:
    """With one of three etcd members down, no host is changed."""
    with without_etcd(CONTROL_PLANES[2]):
        wait_for("the balancer to pass it over", lambda: [get("nodes") for _ in range(6)])
        before = [node.fingerprint() for node in BALANCED_NODES]
        refusal = "[EtcdQuorum] etcd would lose its quorum without this node"
        planned = harness.plan("--check-hosts", status=1)
        assert_says(planned, f"cp: {refusal}", f"cp2: {refusal}", "repair or remove cp3 first")
        # Whichever control plane answers first halts it, and cp3 has words of its own.
        assert_says(harness.upgrade(status=1), "Halted: 0 of 4", "[EtcdQuorum]")
        assert_same([node.fingerprint() for node in BALANCED_NODES], before)
        assert_same([node.state() for node in BALANCED_NODES], [NodeState(OLD)] * len(BALANCED_NODES))


@scenario(Start.THREE_CONTROL_PLANES, long=True, releases=RELEASES)
def control_planes(harness: Harness) -> None:
    """All four upgrade, etcd included, and a client that reads and writes never waits more than 5 s."""
    assert_says(CP.run("cat", f"{MANIFESTS}/kube-apiserver.yaml"), "etc-pki")
    with api_stays_up(harness), no_request_lost(harness):
        harness.upgrade()

    assert_cluster_upgraded(BALANCED_NODES)
    for node in CONTROL_PLANES:
        assert_static_pod_runs(node, "etcd", images_of(NEW)["etcd"])
    assert_same([len(node.snapshot_modes()) for node in CONTROL_PLANES], [1, 0, 0])
    # Through the balancer, the first two new kubelets would have reached an older API server.
    servers = [
        node.run("grep", "server:", "/etc/kubernetes/kubelet.conf").split()[1] for node in CONTROL_PLANES
    ]
    expected = [*(node.address() for node in CONTROL_PLANES[:2]), BALANCER]
    assert_same(servers, [f"https://{address}:6443" for address in expected])


@scenario(
    Start.THREE_CONTROL_PLANES, long=True, releases=("v1.32.3", "v1.34.3"), extras=("v1.33.4", "etcd-3.6")
)
def control_planes_climb(harness: Harness) -> None:
    """Two minor versions and etcd 3.5 to 3.6 lose no write of a client, which never waits more than 5 s."""
    with api_stays_up(harness), no_request_lost(harness):
        harness.upgrade()
    assert_cluster_upgraded(BALANCED_NODES, saved=False)
    assert_etcd_runs(images_of(NEW)["etcd"], (3, 6), CONTROL_PLANES)


@scenario(Start.THREE_CONTROL_PLANES)
def certificates(harness: Harness) -> None:
    """Three control planes serve renewed certificates, and no request through the load balancer fails."""

    def served() -> list[str]:
        ask = "openssl s_client -connect {} </dev/null 2>/dev/null | openssl x509 -noout -serial"
        addresses = (
            (node, f"{node.address()}:{port}") for node in CONTROL_PLANES for port in (6443, 2379, 2380)
        )
        return [node.run("sh", "-c", ask.format(address)) for node, address in addresses]

    def kubeconfigs() -> list[str]:
        files = [f"/etc/kubernetes/{name}.conf" for name in ("admin", "controller-manager", "scheduler")]
        return [line for node in CONTROL_PLANES for line in node.run("cksum", *files).splitlines()]

    assert_says(harness.maintain("--renew-certificates=30"), "Nothing is due")
    before, worker = served() + kubeconfigs(), W1.fingerprint()
    with api_stays_up(harness, retries=False):
        printed = harness.maintain("--renew-certificates=400")

    assert_says(printed, "apiserver", "etcd-server", "admin.conf")
    assert not set(before) & set(served() + kubeconfigs())
    wait_for("the control planes", lambda: control_plane_is_ready(4 * len(CONTROL_PLANES)))
    assert_same(W1.fingerprint(), worker)
    assert not any("Draining" in node.phases() for node in CONTROL_PLANES)


@scenario(Start.THREE_NEW_CONTROL_PLANES, long=True, releases=RELEASES)
def etcd_restore(harness: Harness) -> None:
    """The commands in docs/control-planes.md bring the cluster back to its snapshot and its old version."""
    page = (HERE.parent / "docs/control-planes.md").read_text().split("## Restoring the snapshot")[1]
    examples, stop, restore, go_back, start, forget = re.findall(r"```sh\n(.*?)```", page, re.DOTALL)
    [tool] = re.findall(r"(?m)^RESTORE=.*", examples)
    [find_data] = re.findall(r"(?m)^DATA=.*", examples)
    data = {node: node.run("bash", "-euc", f"{find_data}\necho $DATA").strip() for node in CONTROL_PLANES}
    kubectl("create", "configmap", "after-the-snapshot")
    [snapshot] = CP.run("find", "/var/lib/refit/etcd", "-name", "*.db").split()
    members = {node: f"https://{node.address()}:2380" for node in CONTROL_PLANES}

    def follow(commands: str, node: Node) -> None:
        settings = {
            "SNAPSHOT": "/root/snapshot.db",
            "DATA": data[node],
            "NAME": node.name,
            "PEER_URL": members[node],
            "MEMBERS": ",".join(f"{each.name}={url}" for each, url in members.items()),
            "BACKUP": node.run("sh", "-c", "ls -d /etc/kubernetes/tmp/kubeadm-backup-manifests-*").split()[0],
        }
        node.run(
            "env",
            *(f"{name}={value}" for name, value in settings.items()),
            "bash",
            "-euc",
            f"{tool}\n{commands}",
        )

    put_back(W1)
    for node in CONTROL_PLANES:
        shutil.copy(CP.path(snapshot), node.path("/root/snapshot.db"))
        shutil.copy(BUILT / "etcd/etcdutl", node.path("/usr/local/bin"))
        follow(stop, node)
    for node in CONTROL_PLANES:
        follow(restore + go_back, node)
        install_backup(node)
    for node in CONTROL_PLANES:
        follow(start, node)
    W1.run("systemctl", "restart", "kubelet")

    wait_for("the old API server", lambda: f'"gitVersion": "{OLD}"' in kubectl("get", "--raw", "/version"))
    assert "after-the-snapshot" not in kubectl("get", "configmaps")
    CP.run("env", "KUBECONFIG=/etc/kubernetes/admin.conf", "bash", "-euc", forget)
    # The snapshot itself says that all is well, so only a write that the kubelets act on proves it.
    kubectl("delete", "pods", "--namespace=kube-system", "--selector=k8s-app=kube-proxy")

    def proxies() -> list[str]:
        pods = get("pods", "--namespace=kube-system", "--selector=k8s-app=kube-proxy")["items"]
        return [pod["spec"]["containers"][0]["image"] for pod in pods if pod["status"]["phase"] == "Running"]

    wait_for("new pods", lambda: proxies() == [f"registry.k8s.io/kube-proxy:{OLD}"] * len(BALANCED_NODES))
    wait_for("the control planes", lambda: control_plane_is_ready(4 * len(CONTROL_PLANES)))
    with harness.refit("abort") as refit:
        assert_says(refit.ends_with(0), "Uncordoned cp.")
    assert_same([node.state() for node in BALANCED_NODES], [NodeState(OLD)] * len(BALANCED_NODES))
    stop_sharing()  # Its objects and its hosts' journals now tell different stories.
