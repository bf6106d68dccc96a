"""What has become of the workloads that were evicted: whether one was deleted or changed, or wants to come back."""

from collections.abc import Set

from agent.common.jobs import Clock
from agent.common.types import Json
from agent.kube import controllers, replacements
from agent.kube.api import Api, path
from agent.kube.objects import service_of_workload, uid
from agent.kube.options import Options
from agent.kube.services import Services
from agent.policy.ledger import Block, Eviction
from agent.policy.outcome import Hold
from agent.policy.workload import Workload

# More than one, because a controller takes a moment to make the replacement.
CHECKS_WITH_NOBODY_WAITING = 2


class EvictedWorkloads:
    """All is by the eviction's id. One thread writes, and replaces what the loop reads."""

    def __init__(self, api: Api, services: Services, options: Options, clock: Clock) -> None:
        self._api = api
        self._services = services
        self._options = options
        self._clock = clock
        self._due: dict[str, float] = {}
        self._checks_with_nobody_waiting: dict[str, int] = {}
        self.ended: frozenset[str] = frozenset()
        self.replacements: dict[str, str] = {}  # what each waits for, in words

    @property
    def unwanted(self) -> list[str]:
        return [key for key, checks in self._checks_with_nobody_waiting.items() if checks >= CHECKS_WITH_NOBODY_WAITING]

    def end(self, eviction_id: str) -> None:
        self.ended |= {eviction_id}

    def keep_only(self, ids: Set[str]) -> None:
        self.ended &= ids
        self.replacements = {key: words for key, words in self.replacements.items() if key in ids}
        self._due = {key: at for key, at in self._due.items() if key in ids}
        self._checks_with_nobody_waiting = {
            key: checks for key, checks in self._checks_with_nobody_waiting.items() if key in ids
        }

    def check(self, entry: Block | Eviction) -> None:
        """Once a tick while it is blocked, and seldom after that."""
        if entry.id in self.ended or self._clock() < self._due.get(entry.id, 0):
            return
        is_blocked = isinstance(entry, Block)
        pause = self._options.memory_watchdog_interval if is_blocked else self._options.refresh_seconds
        self._due[entry.id] = self._clock() + pause
        key = service_of_workload(entry.victim)
        service = self._services.read(self._api, key) if key else None
        controller = self._api.find(entry.hold.controller) if entry.hold.controller else None
        is_gone = (key and not service) or controllers.is_finished_job(controller)
        if is_gone or _has_changed(entry.hold, service, controller):
            self.end(entry.id)
        elif is_blocked:
            selector = controllers.selector(entry.victim, controller)
            pending = replacements.pending(self._api, entry.victim.namespace, selector) if selector else []
            self.replacements = self.replacements | {entry.id: replacements.explain(pending)}
            is_wanted = selector and self._is_anyone_waiting(entry.victim, pending)
            checks = 0 if is_wanted else self._checks_with_nobody_waiting.get(entry.id, 0) + 1
            self._checks_with_nobody_waiting = self._checks_with_nobody_waiting | {entry.id: checks}

    def _is_anyone_waiting(self, victim: Workload, pending: list[Json]) -> bool:
        """Some controllers make no replacement until the victim has gone."""
        if any(not pod["spec"].get("nodeName") for pod in pending):
            return True
        pod = self._api.find(path("v1", "pods", victim.namespace, victim.instance))
        return pod is not None and uid(pod) == victim.key


def _has_changed(hold: Hold, service: Json | None, controller: Json | None) -> bool:
    if hold.memory_revision:
        return hold.memory_revision != controllers.memory_revision(service, controller)
    return hold.revision not in ("", controllers.template_revision(service, controller))
