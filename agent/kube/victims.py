"""What became of the pods that were evicted. The watch alone cannot say: it may have hung without a sound."""

from dataclasses import replace

from agent.jobs import WHEN_WOKEN, Clock, Job
from agent.kube.api import Api, for_each
from agent.kube.objects import condition, is_running
from agent.kube.options import Options
from agent.kube.workloads import Workloads
from agent.policy.config import Policy
from agent.policy.eviction import Eviction, Stage
from agent.policy.ledger import UNSURE_SECONDS
from agent.policy.snapshot import Inventory

_EVICTED = "EvictionByEvictionAPI"


class Victims:
    def __init__(self, api: Api, workloads: Workloads, options: Options, policy: Policy, clock: Clock) -> None:
        self._api, self._workloads, self._options, self._policy, self._clock = api, workloads, options, policy, clock
        self._evictions: tuple[Eviction, ...] = ()
        self._untouched: frozenset[str] = frozenset()  # evictions whose victim still ran when they were long past
        self.job = Job("victim reader", self._read)

    def follow(self, evictions: tuple[Eviction, ...]) -> None:
        before, self._evictions = self._evictions, evictions
        if _awaited(evictions) and not _awaited(before):
            self.job.wake()

    def add_to(self, inventory: Inventory) -> Inventory:
        listed = {each.key for each in inventory.workloads}
        # A pod that is deleted by force leaves the API before it leaves the node. The sampler drops it with its cgroup.
        lingering = (
            replace(each.victim, terminating=True, size=None)
            for each in self._evictions
            if each.in_flight and each.victim.key not in listed
        )
        return replace(
            inventory,
            workloads=(*inventory.workloads, *lingering),
            found=self._unheld(inventory),
            unconfirmed=tuple(each.id for each in self._evictions if each.in_flight and each.id not in self._untouched),
        )

    def _unheld(self, inventory: Inventory) -> tuple[Eviction, ...]:
        """A pod with no controller gets no hold, so only its short grace period shows that an agent evicted it."""
        known, found = {each.victim.key for each in self._evictions}, []
        for victim in inventory.workloads:
            pod = victim.terminating and not victim.group and self._workloads.pods.objects.get(victim.key)
            if pod and victim.key not in known and condition(pod, "DisruptionTarget").get("reason") == _EVICTED:
                grace = pod["metadata"].get("deletionGracePeriodSeconds", 0)
                if grace <= self._policy.max_grace_period:
                    now = self._clock()
                    found.append(
                        Eviction(id=victim.key, victim=victim, at=now, grace_seconds=grace, stage=Stage.STOPPING)
                    )
        return tuple(found)

    def _read(self) -> float:
        awaited = _awaited(self._evictions)
        self._untouched &= {each.id for each in awaited}
        for_each(awaited, self._read_one)
        return self._options.memory_watchdog_interval if awaited else WHEN_WOKEN

    def _read_one(self, eviction: Eviction) -> None:
        is_late = self._clock() - eviction.answered_at >= UNSURE_SECONDS
        pod = self._workloads.read(self._api, eviction.victim.key)
        if is_late and pod and is_running(pod):
            self._untouched |= {eviction.id}


def _awaited(evictions: tuple[Eviction, ...]) -> list[Eviction]:
    return [each for each in evictions if each.stage in (Stage.UNSURE, Stage.STOPPING)]
