"""Assertions that scenarios share."""

import json
from collections.abc import Sequence

from cluster import (
    BINARIES,
    CONTROL_PLANES,
    NEW,
    NODES,
    Node,
    NodeState,
    condition,
    get,
    kubectl,
    programs,
    stored,
    workload_pods,
)
from processes import output, wait_for
from workload import await_dns, is_rolled_out

COMPONENTS = ["kube-apiserver", "kube-controller-manager", "kube-scheduler"]
ADD_ONS = ["daemonset/kube-proxy", "deployment/coredns"]


def everything() -> object:
    """Differs if any host, Node or workload pod was disturbed."""
    return [(node.fingerprint(), node.state()) for node in NODES], workload_pods()


def assert_says(text: str, *parts: str) -> None:
    for part in parts:
        assert part in text, f"{part!r} is missing from:\n{text}"


def assert_same(found: object, expected: object) -> None:
    assert found == expected, f"\n   found {found}\nexpected {expected}"


def assert_upgraded(node: Node, folder: str = "/usr/bin", *, saved: bool = True) -> None:
    """Ready and schedulable on the new binaries, with no work left open, and the first ones `saved`."""
    assert_same(node.state(), NodeState(NEW))
    assert not node.unit_is_enabled()
    for name in BINARIES:
        node.run("cmp", f"{folder}/{name}", f"/opt/kubernetes/new/{name}")
        if saved:
            node.run("cmp", f"/var/lib/refit/backup/{name}", f"/opt/kubernetes/old/{name}")


def assert_nothing_is_left_open(node: Node) -> None:
    assert node.host_phase() is None
    assert not node.unit_is_enabled()
    folders = ["/usr/bin", "/opt", "/var/lib/kubelet", "/var/lib/refit"]
    left = node.run("find", *folders, "-maxdepth", "2", "-name", "*.refit-new", "-o", "-name", "staged")
    assert_same(left, "")


def images_of(release: str) -> dict[str, str]:
    """What that release's kubeadm installs, by name."""
    listed = output(
        [programs(release) / "kubeadm", "config", "images", "list", f"--kubernetes-version={release}"]
    )
    return {image.rsplit("/", 1)[1].split(":")[0]: image for image in listed.split()}


def assert_static_pod_runs(node: Node, name: str, image: str) -> None:
    pod = get("pod", f"{name}-{node.name}", "--namespace=kube-system")
    assert_same(
        (pod["spec"]["containers"][0]["image"], condition(pod, "Ready").get("status")), (image, "True")
    )


def assert_etcd_runs(image: str, series: tuple[int, int], nodes: Sequence[Node]) -> None:
    """By what each member says of itself, whatever its image's tag, and with no pin left behind."""
    for node in nodes:
        assert_static_pod_runs(node, "etcd", image)
        metrics = node.run("curl", "--fail", "--silent", "http://127.0.0.1:2381/metrics")
        assert_says(metrics, f'etcd_server_version{{server_version="{series[0]}.{series[1]}.')
    assert "imageTag" not in stored("kubeadm-config", "ClusterConfiguration")


def assert_control_plane_runs(release: str, nodes: Sequence[Node]) -> None:
    assert_same(json.loads(kubectl("get", "--raw", "/version"))["gitVersion"], release)
    images = images_of(release)
    for node in nodes:
        for name in COMPONENTS if node in CONTROL_PLANES else []:
            assert_static_pod_runs(node, name, images[name])


def assert_add_on_runs(release: str, add_on: str) -> None:
    [container] = get(add_on, "--namespace=kube-system")["spec"]["template"]["spec"]["containers"]
    assert_same(container["image"], images_of(release)[container["name"]])
    wait_for(f"the pods of {add_on}", lambda: is_rolled_out(add_on))


def assert_cluster_upgraded(
    nodes: Sequence[Node] = NODES, folder: str = "/usr/bin", *, saved: bool = True
) -> None:
    """The hosts, the components and the add-ons are new, and DNS works. etcd is the caller's to check."""
    for node in nodes:
        assert_upgraded(node, folder, saved=saved)
    assert_control_plane_runs(NEW, nodes)
    for add_on in ADD_ONS:
        assert_add_on_runs(NEW, add_on)
    await_dns()
