"""From a crossing in a fixture meminfo to the eviction that a real API server accepts, with the hold in place."""

import random
import statistics
import time
from collections.abc import Callable

from benchmarks import pods
from benchmarks.audit import Audit, Request
from benchmarks.figures import Row, spread
from benchmarks.lab import Lab
from tests.rig.kernel import Kernel
from tests.rig.waiting import until

MODELS = 8  # of 4 GiB each: with one fewer, they are under half of the node and the guard holds fire
CRITICAL_GIB = 6.4  # the default tenth of the node
CALM_GIB, ROOMY_GIB = 14, 30
FALL_GIB_PER_SECOND = 4
FALLS, JUMPS = 15, 7
# So that one agent can evict again and again. None of them is on the way from a crossing to its eviction.
FLAGS = ("--max-evictions=1000", "--recovery-period=0s", "--respawn-policy=normal")


def measure() -> list[Row]:
    with Lab() as lab:
        node = lab.node(lab.cluster())
        release = lab.release(node)
        pods.fill(node, pods.FULL_NODE - MODELS, 0.01, managed=False)
        for index in range(MODELS):
            pods.deploy(node, f"llm-{index}", 4, service=True)
        agent, audit = lab.node_agent(release, *FLAGS), Audit(release)

        def trial(calm_gib: float, cross: Callable[[Kernel], float]) -> float:
            def has_recovered() -> bool:
                node.squeeze(calm_gib)
                time.sleep(0.2)
                status = agent.status()
                running = [each for each in status["workloads"] if each["spared"] != "terminating"]
                return status["level"] == "Normal" and len(running) == MODELS

            until(has_recovered, "the node to recover")
            time.sleep(random.uniform(0.2, 1.2 if calm_gib == ROOMY_GIB else 0.4))
            audit.news()
            crossed_at, requests = cross(node.kernel), []
            eviction = until(lambda: requests.extend(audit.news()) or _accepted(requests, "pods/eviction", crossed_at))
            earlier = [each for each in requests if each.answered_at < eviction.received_at]
            assert _accepted(earlier, "pods", crossed_at), "the eviction went without its hold"
            return eviction.answered_at - crossed_at

        falls = [trial(CALM_GIB, _fall) for _ in range(FALLS)]
        jumps = [trial(ROOMY_GIB, _jump) for _ in range(JUMPS)]
        until(lambda: agent.metric("evictions_total") == FALLS + JUMPS, "one eviction for each crossing")
    title = f"Crossing to an accepted eviction, falling from Normal at {FALL_GIB_PER_SECOND} GiB/s"
    return [
        (title, spread(falls), "median 150 ms at most", statistics.median(falls) <= 0.15),
        (
            f"The same, when {ROOMY_GIB - CRITICAL_GIB:.0f} GiB of headroom go in one instant",
            spread(jumps),
            "median 150 ms at most",
            statistics.median(jumps) <= 0.15,
        ),
    ]


def _fall(kernel: Kernel) -> float:
    began = time.monotonic()
    while (available := CALM_GIB - (time.monotonic() - began) * FALL_GIB_PER_SECOND) > CRITICAL_GIB:
        kernel.memory(available)
        time.sleep(0.005)
    return _jump(kernel)


def _jump(kernel: Kernel) -> float:
    """Returns the time just before the first figure below the threshold is written."""
    at = time.time()
    kernel.memory(CRITICAL_GIB - 0.05)
    return at


def _accepted(requests: list[Request], resource: str, since: float) -> Request | None:
    made = (each for each in requests if (each.verb, each.resource, each.status) == ("create", resource, 201))
    return next((each for each in made if each.received_at > since), None)
