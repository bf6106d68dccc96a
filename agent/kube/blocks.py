"""Keeps the holds in step with the loop's blocks, and tells the loop what the cluster knows about them."""

from dataclasses import dataclass, replace

from agent.jobs import WHEN_WOKEN, Clock, Job
from agent.kube import controllers, replacements
from agent.kube.api import Api, for_each, path
from agent.kube.hold_pod import selector_of
from agent.kube.holds import Holds
from agent.kube.objects import service_of_workload, uid
from agent.kube.options import Options
from agent.kube.services import Services
from agent.policy.eviction import Eviction, Stage
from agent.policy.pods import Json
from agent.policy.snapshot import Inventory
from agent.policy.workload import Workload

# A hold whose creation timed out may turn up this much later, and must not be taken for a stranger's.
REMEMBER_SECONDS = 300.0


@dataclass(slots=True)
class _Facts:
    eviction: Eviction  # as it was first seen
    selector: Json | None = None
    check_at: float = 0.0
    ended: bool = False
    checks_with_nobody_waiting: int = 0
    needs_wake: bool = False


class Blocks:
    def __init__(self, api: Api, holds: Holds, services: Services, options: Options, clock: Clock) -> None:
        self._api, self._holds, self._services, self._options, self._clock = api, holds, services, options, clock
        self._facts: dict[str, _Facts] = {}
        self._seen: dict[str, float] = {}  # evictions that the loop knows or knew, and when they last mattered
        # One value, so that the job never judges a hold by a state from before the loop saw it.
        self._wanted: tuple[dict[str, Eviction], frozenset[str]] = ({}, frozenset())
        self.job = Job("hold keeper", self._keep)

    def add_to(self, inventory: Inventory) -> Inventory:
        evictions, found = self._wanted[0], {}
        for _, record in self._holds.on_node():
            if record:
                known = evictions.get(record.id)
                if record.id not in self._seen or (known and known.stage != Stage.REQUESTED and not known.hold.placed):
                    found[record.id] = record
                self._seen[record.id] = self._clock()
        facts = self._facts.copy()
        ended = tuple(key for key, each in facts.items() if each.ended)
        # Twice, because a controller takes a moment to make the replacement.
        unwanted = tuple(key for key, each in facts.items() if each.checks_with_nobody_waiting >= 2)
        return replace(inventory, found=(*inventory.found, *found.values()), ended=ended, unwanted=unwanted)

    def follow(self, evictions: tuple[Eviction, ...]) -> None:
        now = self._clock()
        self._seen = {key: at for key, at in self._seen.items() if now - at < REMEMBER_SECONDS}
        self._seen |= {each.id: now for each in evictions}
        before, self._wanted = self._wanted, ({each.id: each for each in evictions}, frozenset(self._seen))
        if before != self._wanted:
            self.job.wake()

    def _keep(self) -> float:
        (evictions, seen), holds = self._wanted, self._holds.by_eviction()
        if any(each.stage == Stage.REQUESTED for each in evictions.values()):
            return 0.1  # the eviction goes first
        for pod, record in self._holds.on_node():
            if record and record.id in seen:
                facts = self._facts.setdefault(record.id, _Facts(record))
                facts.selector, facts.needs_wake = selector_of(pod), True

        def tend(key: str) -> None:
            eviction = evictions.get(key)
            if not eviction or not eviction.blocking:
                self._lift(key, holds.get(key, []))
            if not eviction or eviction.forgotten or not eviction.victim.group:
                self._facts.pop(key, None)
            elif eviction.accepted:
                self._maintain(eviction, holds.get(key, []))

        for_each([*{**self._facts, **evictions}], tend)
        return min(self._options.memory_watchdog_interval, self._options.hold_ttl / 4) if seen else WHEN_WOKEN

    def _lift(self, key: str, pods: list[Json]) -> None:
        self._holds.remove(key, pods)
        facts = self._facts.get(key)
        if facts and facts.needs_wake and facts.selector:
            # A hold that the watch has yet to show would turn the woken replacement away.
            self._holds.remove(key, self._holds.read(facts.eviction))
            replacements.wake(self._api, facts.eviction.victim.namespace, facts.selector)
            facts.needs_wake = False

    def _maintain(self, eviction: Eviction, pods: list[Json]) -> None:
        facts = self._facts.setdefault(eviction.id, _Facts(eviction))
        if facts.ended:
            return
        try:
            if self._clock() >= facts.check_at:
                pause = self._options.memory_watchdog_interval if eviction.blocking else self._options.refresh_seconds
                facts.check_at = self._clock() + pause
                self._check_workload(eviction, facts)
        finally:  # a controller that cannot be read is no reason to let the hold run out
            if eviction.blocking and not facts.ended:
                self._hold(eviction, facts, pods or self._holds.read(eviction))

    def _hold(self, eviction: Eviction, facts: _Facts, pods: list[Json]) -> None:
        facts.needs_wake = True
        if not pods and eviction.hold.placed:
            facts.ended = True  # we never delete the last hold of a live block, so someone else did
        elif facts.selector and pods:
            self._holds.renew(eviction, facts.selector, pods)
        elif facts.selector:
            self._holds.place(self._api, eviction, facts.selector)

    def _check_workload(self, eviction: Eviction, facts: _Facts) -> None:
        key, hold = service_of_workload(eviction.victim), eviction.hold
        service = self._services.read(self._api, key) if key else None
        controller = self._api.find(hold.controller) if hold.controller else None
        facts.selector = facts.selector or controllers.selector(key, controller)
        is_deleted = bool(key and not service)
        facts.ended = is_deleted or hold.revision not in ("", controllers.revision(service, controller))
        if eviction.blocking and not facts.ended:
            is_wanted = facts.selector and self._is_anyone_waiting(eviction.victim, facts.selector)
            facts.checks_with_nobody_waiting = 0 if is_wanted else facts.checks_with_nobody_waiting + 1

    def _is_anyone_waiting(self, victim: Workload, selector: Json) -> bool:
        """Some controllers make no replacement until the victim has gone."""
        if replacements.waiting(self._api, victim.namespace, selector, resourceVersion="0"):
            return True
        pod = self._api.find(path("v1", "pods", victim.namespace, victim.instance))
        return pod is not None and uid(pod) == victim.key
