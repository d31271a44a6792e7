"""All that kubeadm writes to a cluster and its hosts, without what is random."""

import json
import re
from collections.abc import Sequence

from cluster import Json, Node, get

RIGHTS = "clusterroles,clusterrolebindings,roles,rolebindings,serviceaccounts"
KINDS = f"{RIGHTS},configmaps,deployments,daemonsets,services"
RANDOM = r"(?s)-----BEGIN.*?-----END|(?<=-data: )\S+"
KEYS = (".key", ".pub")


def of_object(found: Json) -> Json:
    metadata = found.pop("metadata")
    found.pop("status", None)
    data = found.get("data", {})
    for token in [key for key in data if key.startswith("jws-kubeconfig-")]:
        del data[token]
    annotations = metadata.get("annotations", {})
    # These count the rollouts.
    for key in ("deployment.kubernetes.io/revision", "deprecated.daemonset.template.generation"):
        annotations.pop(key, None)
    data |= {key: re.sub(RANDOM, "", text) for key, text in data.items()}
    return {**found, "labels": metadata.get("labels"), "annotations": annotations}


def of_file(node: Node, path: str) -> str:
    mode = node.run("stat", "--format=%a %U", path)
    if path.endswith(".crt"):
        wanted = ["-subject", "-issuer", "-ext", "subjectAltName,keyUsage,extendedKeyUsage"]
        return mode + node.run("openssl", "x509", "-noout", "-in", path, *wanted)
    return mode + ("" if path.endswith(KEYS) else re.sub(RANDOM, "", node.run("cat", path)))


def inventory(nodes: Sequence[Node]) -> dict[str, str]:
    found = {}
    for each in get(KINDS, "--all-namespaces")["items"]:
        name = "/".join([each["kind"], each["metadata"].get("namespace", ""), each["metadata"]["name"]])
        if "/refit-system/" not in name:
            found[name] = json.dumps(of_object(each), indent=1, sort_keys=True)
    for node in nodes:
        described = get("node", node.name)
        found[f"Node/{node.name}"] = json.dumps(of_object(described), indent=1, sort_keys=True)
        kubeadms = node.run("find", "/etc/kubernetes", "-name", "tmp", "-prune", "-o", "-type", "f", "-print")
        kubelets = node.run("sh", "-c", "ls -d /var/lib/kubelet/*.yaml /var/lib/kubelet/*.env")
        for path in (kubeadms + kubelets).split():
            found[f"{node.name}:{path}"] = of_file(node, path)
    return found
