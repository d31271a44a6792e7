"""Several minor versions in one command."""

import json
from difflib import unified_diff

from by_hand import upgrade_hop_by_hop
from checks import ADD_ONS, assert_cluster_upgraded, assert_etcd_runs, assert_same, assert_says, images_of
from cluster import BINARIES, CP, NEW, NODES, OLD, SITE, W1, WORKERS, Node, get
from harness import Harness
from hosts import binary
from inventory import inventory
from kubeadm import create_cluster
from package_managers import Apt
from processes import wait_for
from registry import scenario
from repositories import Package, publish_deb
from starts import Start
from workload import deploy_workload, dns_away_at_most, is_rolled_out, no_request_lost

WAY = ("v1.30.3", "v1.31.4", "v1.32.3", "v1.33.4")
LONGEST = ("v1.29.4", "v1.34.3")
STAGES = [
    ([CP], "v1.30.3"),
    ([CP], "v1.31.4"),
    ([CP], "v1.32.3"),
    (WORKERS, "v1.32.3"),
    ([CP], "v1.33.4"),
    ([CP], "v1.34.3"),
    (WORKERS, "v1.34.3"),
]


def assert_arrived() -> None:
    assert_cluster_upgraded(saved=False)
    assert_etcd_runs(images_of(NEW)["etcd"], (3, 6), [CP])


def works_towards(node: Node, release: str) -> bool:
    return bool((node.journal().get("work") or {}).get("request", {}).get("target") == release)


@scenario(Start.OLD_CLUSTER, long=True, releases=LONGEST, extras=(*WAY, "etcd-3.6"))
def longest_route(harness: Harness) -> None:
    """`--to latest` climbs five minor versions, with Refit killed once in each of the seven stages."""
    plan = json.loads(harness.plan("--output=json", to="latest").split("…\n")[-1])
    assert_same([(it["nodes"], it["kubernetes"]) for it in plan["stages"]], [(len(n), r) for n, r in STAGES])
    for release in (*WAY, NEW):
        assert_says(
            json.dumps(plan["downloads"]), f"{release}/bin/linux/amd64/kubeadm", f"kube-proxy:{release}"
        )

    def kill_in(nodes: list[Node], release: str) -> None:
        wait_for("the API server", lambda: get("nodes"))
        with harness.start_upgrade(to="latest") as refit:
            refit.wait_for(f"the stage to {release}", lambda: any(works_towards(it, release) for it in nodes))
        wait_for("the host to finish alone", lambda: not any(it.host_phase() for it in nodes))

    with no_request_lost(harness), dns_away_at_most(3, harness):
        for stage in STAGES:
            kill_in(*stage)
        printed = harness.upgrade(to="latest")
    assert "keeps its edits" not in printed + CP.logs()
    assert_arrived()
    assert_same([node.logs().count("replacing /usr/bin/kubelet") for node in NODES], [2, 2, 2])


@scenario(Start.NO_CLUSTER, long=True, releases=LONGEST, extras=(*WAY, "etcd-3.6"))
def apt_route(harness: Harness) -> None:
    """The same route on hosts whose binaries are packages, with the releases from the repositories."""
    create_cluster(NODES)
    for release in (OLD, *WAY, NEW):
        for name in BINARIES:
            publish_deb(Package(release, name, binary(release, name)))
    managers = [Apt(node) for node in NODES]
    for manager in managers:
        manager.node.write(manager.repository_file, manager.repository(OLD))
        manager.set_up()
        manager.install(*BINARIES)
        manager.node.run("apt-mark", "hold", *BINARIES)
    deploy_workload()
    # Only the repositories can name and serve the releases now.
    (SITE / "release").rename(SITE / "hidden")

    with no_request_lost(harness):
        harness.upgrade(to="v1.34")
    assert_arrived()
    for manager in managers:
        assert_same(manager.versions(), dict.fromkeys(BINARIES, Package(NEW, "").version))
        assert_same(manager.held(), sorted(BINARIES))
        assert_same(manager.node.run("cat", manager.repository_file), manager.repository(NEW))
        manager.assert_upgrade_is_idle()


@scenario(Start.NO_CLUSTER, long=True, releases=("v1.31.4", "v1.34.3"), extras=(*WAY[2:], "etcd-3.6"))
def skipping_equals_hopping(harness: Harness) -> None:
    """Hosts' files, ConfigMaps, rights and add-ons end as kubeadm's own commands leave them, hop by hop."""
    nodes = [CP, W1]
    create_cluster(nodes)
    harness.upgrade()
    wait_for("the add-ons", lambda: all(map(is_rolled_out, ADD_ONS)))
    skipped = inventory(nodes)

    create_cluster(nodes)
    upgrade_hop_by_hop(nodes, [*WAY[2:], NEW])
    hopped = inventory(nodes)

    differences = [
        line
        for name in sorted(skipped | hopped)
        for line in unified_diff(
            hopped.get(name, "").splitlines(), skipped.get(name, "").splitlines(), name, name, lineterm=""
        )
    ]
    assert not differences, "\n".join(differences)
    print(f"{len(skipped)} objects and files are equal")
