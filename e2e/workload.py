"""A Service with two pods and a PodDisruptionBudget, and a client of it."""

import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import pairwise

from cluster import CP, FIXTURES, get, kubectl
from harness import Harness
from processes import Running, background, wait_for

ADDRESS, DNS = "10.96.0.80", "10.96.0.10"


def deploy_workload() -> None:
    kubectl("apply", "--filename", FIXTURES / "workload.yaml")
    await_workload()


def await_workload() -> None:
    wait_for("the workload", lambda: get("pdb", "web")["status"]["currentHealthy"] == 2)
    wait_for("CoreDNS", lambda: is_rolled_out("deployment/coredns"))


def is_rolled_out(add_on: str) -> bool:
    return "successfully" in kubectl("rollout", "status", add_on, "--namespace=kube-system", "--watch=false")


def await_dns() -> None:
    lookup = ["exec", "deployment/web", "--", "nslookup", "-type=a", "web.default.svc.cluster.local"]
    wait_for("a pod to find the Service by its name", lambda: ADDRESS in kubectl(*lookup))


@contextmanager
def no_request_lost(harness: Harness) -> Iterator[Running]:
    """The client calls from the first control plane's host, so no drain can evict it."""
    wait_for("the Service", lambda: CP.run("curl", "--fail", "--max-time", "1", ADDRESS))
    command = ["nsenter", "-t", CP.pid(), "-n", sys.executable, str(FIXTURES / "client.py"), ADDRESS]
    with background(command, harness.logs / "client.log") as client:
        client.wait_for("the client's first request", client.printed)
        yield client
        assert client.process.poll() is None, client.printed()
    answers = client.printed().splitlines()
    failures = [answer for answer in answers if not answer.startswith("200 web-")]
    assert not failures, f"{len(failures)} of {len(answers)} requests failed: {failures[:5]}"
    print(f"{len(answers)} requests to the Service, none failed")


@contextmanager
def dns_away_at_most(seconds: float, harness: Harness) -> Iterator[None]:
    script = [str(FIXTURES / "dns_client.py"), DNS, "web.default.svc.cluster.local"]
    command = ["nsenter", "-t", CP.pid(), "-n", sys.executable, *script]
    with background(command, harness.logs / "dns.log") as client:
        client.wait_for("the first answer", client.printed)
        yield
        answered = [*map(float, client.printed().split()), time.monotonic()]
    longest = max(later - earlier for earlier, later in pairwise(answered))
    assert longest <= seconds, f"DNS gave no answer for {longest:.1f} s"
    print(f"The longest time without an answer from DNS was {longest:.1f} s")
