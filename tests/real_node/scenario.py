"""The survival scenario: `prod` grows until it and `batch` no longer fit the node together. Alone, it fits."""

import os
import time
from dataclasses import dataclass, replace

from tests.real_node.machine import Machine
from tests.real_node.shell import items
from tests.real_node.workloads import NAMESPACE, Workload

PROD = Workload("prod", "critical", holds_mib=600, requests_mib=900)
BATCH = Workload("batch", "batch", holds_mib=600, requests_mib=700)
PROD_TARGET_MIB = 1350
# The kubelet looks at memory every 10 s, and takes a few more to report a death.
SETTLE_SECONDS = 15


@dataclass(frozen=True)
class Outcome:
    prod: str
    batch: str
    kernel_kills: int
    prod_reached_mib: int
    mib_per_second: int
    lowest_available_percent: float
    load_average: float  # Of the machine that runs the guest, whose two CPUs make 2 of it.

    @property
    def prod_survived(self) -> bool:
        return self.prod == "untouched" and self.kernel_kills == 0


@dataclass(frozen=True)
class Scenario:
    prod: Workload = PROD
    batch: Workload = BATCH
    target_mib: int = PROD_TARGET_MIB

    def with_grace(self, seconds: int) -> "Scenario":
        return replace(
            self, prod=replace(self.prod, grace_seconds=seconds), batch=replace(self.batch, grace_seconds=seconds)
        )

    def start(self) -> None:
        self.prod.create()
        self.batch.create()
        self.prod.ready_pod()
        self.batch.ready_pod()

    def play(self, node: Machine, mib_per_second: int) -> Outcome:
        prod, batch, kills = self.prod.ready_pod(), self.batch.ready_pod(), node.kernel_kills()
        growth = self.prod.grow(self.target_mib, mib_per_second)
        load_average = os.getloadavg()[0]
        time.sleep(SETTLE_SECONDS)
        return Outcome(
            prod=fate(prod),
            batch=fate(batch),
            kernel_kills=node.kernel_kills() - kills,
            prod_reached_mib=growth.reached_mib,
            mib_per_second=round(growth.mib_per_second),
            lowest_available_percent=round(100 * growth.lowest_available, 1),
            load_average=round(load_average, 1),
        )


# What Civo reserves on a node of this size. It leaves the pods 1367 MiB, which these outgrow long before the host does.
RESERVED = {"kubeReserved": {"memory": "612Mi"}}
UNDER_THE_CEILING = Scenario(
    replace(PROD, holds_mib=400, requests_mib=500), replace(BATCH, holds_mib=400, requests_mib=500), target_mib=1000
)


def fate(pod: dict) -> str:
    """What has become of a pod since this copy of it was read."""
    now = [
        each for each in items("pods", f"--namespace={NAMESPACE}") if each["metadata"]["uid"] == pod["metadata"]["uid"]
    ]
    if not now or "deletionTimestamp" in now[0]["metadata"]:
        return "evicted"
    if now[0]["status"].get("reason") == "Evicted":
        return "evicted by the kubelet"
    container = now[0]["status"]["containerStatuses"][0]
    return "killed" if container["restartCount"] or "running" not in container["state"] else "untouched"
