"""Real nodes as Cluster API's machines."""

import json
from typing import Any

from checks import assert_same, assert_says, assert_static_pod_runs, assert_upgraded, images_of
from cluster import BED, CP, NEW, OLD, STATE, WORKERS, Node, create_refit_namespace, get, stored
from harness import BINARIES_IMAGE, Harness
from management import CORE, add_machine, annotations, create, managed, patch
from processes import output, wait_for
from registry import scenario
from starts import Start

WORKERS_NEEDED = "machinedeployment.clusters.x-k8s.io/in-place-upgrade-needed"
CONTROL_PLANE_NEEDED = "controlplane.clusters.x-k8s.io/in-place-upgrade-needed"
HOOKS = "hooks.runtime.cluster.x-k8s.io/v1alpha1"
KUBE_VIP = "/etc/kubernetes/manifests/kube-vip.yaml"
LABELS = {f"{CORE}/deployment-name": "workers"}

# Refit's namespace may not exist yet, so there is no place for a Lease.
CHAIN = ["--controllers=eks-anywhere", "--leader-elect=false"]


def upgrading(kind: str, name: str) -> bool:
    """Fails at once on a problem that will not pass."""
    marks = annotations(kind, name)
    assert marks.get("refit.dev/problem", "waiting").startswith("waiting"), marks
    return WORKERS_NEEDED in marks or CONTROL_PLANE_NEEDED in marks


@scenario(Start.OLD_WORKERS)
def annotation(harness: Harness) -> None:
    """An annotated MachineDeployment's workers upgrade from the image that EKS Anywhere's ConfigMap names."""
    with managed(harness, source="file:///absent"):
        create("ConfigMap", "in-place-upgrade", None, "v1", data={NEW: BINARIES_IMAGE})
        spec = {"clusterName": "bed", "template": {"spec": {"version": OLD}}}
        create("MachineDeployment", "workers", spec=spec)
        uid = get("MachineDeployment", "workers")["metadata"]["uid"]
        owner = {"apiVersion": f"{CORE}/v1beta2", "kind": "MachineDeployment", "name": "workers", "uid": uid}
        create("MachineSet", "workers", {"ownerReferences": [owner]}, spec=spec)
        for worker in WORKERS:
            add_machine(worker, LABELS)

        with harness.operator(*CHAIN):
            new = {"template": {"spec": {"version": NEW}}}
            patch(
                "MachineDeployment", "workers", metadata={"annotations": {WORKERS_NEEDED: "true"}}, spec=new
            )
            wait_for("the annotation to go", lambda: not upgrading("MachineDeployment", "workers"), 600)

        assert_same(get("MachineSet", "workers")["spec"]["template"], new["template"])
        for worker in WORKERS:
            assert_upgraded(worker)
            assert_same(get("Machine", worker.name)["spec"]["version"], NEW)


@scenario(Start.OLD_WORKERS)
def hooks(harness: Harness) -> None:
    """The workers upgrade through UpdateMachine, each shielded until it is done."""
    folder = STATE / "hooks"
    folder.mkdir(exist_ok=True)
    subject = ["-subj", "/CN=refit", "-addext", "subjectAltName=IP:127.0.0.1"]
    files = ["-keyout", str(folder / "tls.key"), "-out", str(folder / "tls.crt")]
    output(["openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", *subject, *files])

    def call(worker: Node) -> Any:
        machine = {"metadata": {"namespace": "default", "name": worker.name}, "spec": {"version": NEW}}
        request = {"apiVersion": HOOKS, "kind": "UpdateMachineRequest", "desired": {"machine": machine}}
        url = f"https://127.0.0.1:9443/{HOOKS}/updatemachine/update-machine"
        curl = [
            "curl",
            "--fail",
            "--noproxy",
            "*",
            "--cacert",
            str(folder / "tls.crt"),
            "--data-binary",
            "@-",
        ]
        return json.loads(output([BED, "run", *curl, url], json.dumps(request)))

    def is_shielded(worker: Node) -> bool:
        return f"{CORE}/skip-remediation" in annotations("Machine", worker.name)

    def update(worker: Node) -> None:
        add_machine(worker, LABELS)
        marks = {
            "in-place-updates.internal.cluster.x-k8s.io/update-in-progress": "",
            "runtime.cluster.x-k8s.io/pending-hooks": "UpdateMachine",
        }
        patch("Machine", worker.name, metadata={"annotations": marks}, spec={"version": NEW})
        wait_for("the update to start", lambda: "replacing the kubelet" in call(worker)["message"])
        assert is_shielded(worker)
        wait_for("done", lambda: call(worker)["retryAfterSeconds"] == 0)
        assert_upgraded(worker)
        wait_for("the shield to go", lambda: not is_shielded(worker))

    flags = [
        "--controllers=cluster-api",
        "--webhook-bind-address=127.0.0.1:9443",
        f"--webhook-cert-dir={folder}",
    ]
    create_refit_namespace()
    with managed(harness), harness.operator(*flags):
        for worker in WORKERS:
            update(worker)


@scenario(Start.OLD_CLUSTER, long=True)
def control_plane_annotation(harness: Harness) -> None:
    """An annotated KubeadmControlPlane's node upgrades, with a new etcd tag and kube-vip manifest."""

    etcd_tags = {OLD: "3.5.16-0", NEW: "3.5.22-0"}
    new_etcd = f"registry.k8s.io/etcd:{etcd_tags[NEW]}"

    def stand_in(version: str) -> str:
        container = {"name": "vip", "image": "refit.test/busybox:1", "command": ["sleep", "9999"]}
        metadata = {"name": "kube-vip", "namespace": "kube-system", "labels": {"version": version}}
        spec = {"hostNetwork": True, "containers": [container]}
        return json.dumps({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec})

    def config(version: str) -> Any:
        etcd = {"local": {"imageTag": etcd_tags[version]}}
        return {
            "clusterConfiguration": {"etcd": etcd},
            "files": [{"path": KUBE_VIP, "content": stand_in(version)}],
        }

    CP.run("ctr", "--namespace=k8s.io", "images", "tag", images_of(OLD)["etcd"], new_etcd)
    CP.run("install", "-m", "600", "/dev/stdin", KUBE_VIP, stdin=stand_in(OLD))
    with managed(harness), harness.operator(*CHAIN):
        create("KubeadmConfig", "cp", spec=config(OLD))
        bootstrap = {"configRef": {"kind": "KubeadmConfig", "name": "cp"}}
        add_machine(CP, {f"{CORE}/control-plane-name": "planes"}, bootstrap=bootstrap)
        metadata = {"labels": {f"{CORE}/cluster-name": "bed"}, "annotations": {CONTROL_PLANE_NEEDED: "true"}}
        create(
            "KubeadmControlPlane", "planes", metadata, spec={"version": NEW, "kubeadmConfigSpec": config(NEW)}
        )

        def is_written_back() -> bool:
            assert upgrading("KubeadmControlPlane", "planes")
            return bool(get("KubeadmConfig", "cp")["spec"]["files"] == config(NEW)["files"])

        wait_for("the write-back", is_written_back, 900)
        patch("KubeadmControlPlane", "planes", status={"version": NEW})
        wait_for("the annotation to go", lambda: not upgrading("KubeadmControlPlane", "planes"))

    assert_upgraded(CP)
    # A kubelet that met the API server's restart renews a mirror pod only at its next sync.
    mirror = ["pod", "kube-vip-cp", "--namespace=kube-system"]
    wait_for("kube-vip's new mirror pod", lambda: get(*mirror)["metadata"]["labels"]["version"] == NEW, 180)
    assert_same(CP.run("cat", "/var/lib/refit/kube-vip.previous"), stand_in(OLD))
    configuration = stored("kubeadm-config", "ClusterConfiguration")
    assert_says(configuration, f"imageTag: {etcd_tags[NEW]}", f"kubernetesVersion: {NEW}")
    assert_static_pod_runs(CP, "etcd", new_etcd)
