"""Assertions that scenarios share."""

from cluster import BINARIES, NEW, NODES, Node, NodeState, workload_pods


def everything() -> object:
    """Differs if any host, Node or workload pod was disturbed."""
    return [(node.fingerprint(), node.state()) for node in NODES], workload_pods()


def assert_says(text: str, *parts: str) -> None:
    for part in parts:
        assert part in text, f"{part!r} is missing from:\n{text}"


def assert_same(found: object, expected: object) -> None:
    assert found == expected, f"\n   found {found}\nexpected {expected}"


def assert_upgraded(node: Node) -> None:
    """Ready and schedulable on the new binaries, with the old ones saved and no work left open."""
    assert_same(node.state(), NodeState(NEW))
    assert not node.unit_is_enabled()
    for name in BINARIES:
        node.run("cmp", f"/usr/bin/{name}", f"/opt/kubernetes/new/{name}")
        node.run("cmp", f"/var/lib/refit/backup/{name}", f"/opt/kubernetes/old/{name}")
