"""Kubernetes events, on change. They go on a workload's InferenceService or, without one, on its pod."""

import secrets
from collections import deque
from collections.abc import Sequence

from agent.common.jobs import WHEN_WOKEN, Job
from agent.common.types import Json
from agent.kube.api import SERVICES_VERSION, Api, ApiError, path
from agent.kube.objects import format_time, service_of_workload, uid
from agent.kube.services import Services
from agent.policy.decide import Step
from agent.policy.level import Level
from agent.policy.reasons import Skip
from agent.policy.workload import Workload
from agent.report.changes import Change, Kind

REASONS = {
    Kind.LEVEL: "MemoryPressureLevelChanged",
    Kind.EVICTED: "Evicted",
    Kind.SKIPPED: "EvictionSkipped",
    Kind.BLOCKED: "RespawnBlocked",
    Kind.UNHELD: "RespawnBlockFailed",
    Kind.LIFTED: "RespawnUnblocked",
    Kind.OVERDUE: "EvictionOverdue",
}
MAX_WAITING = 500  # through a long outage, the oldest are dropped


class Events:
    def __init__(self, api: Api, services: Services, node: str) -> None:
        self._api = api
        self._services = services
        self._node = node
        self._waiting: deque[tuple[Change, Step, Workload, str]] = deque(maxlen=MAX_WAITING)
        self._unsent: Json | None = None
        self._has_begun = self._is_evicting = False
        self.job = Job("events", self._send)

    def report(self, step: Step, changes: Sequence[Change]) -> None:
        self._is_evicting = step.state.ledger.is_requesting
        for change in changes:
            is_start = change.kind == Kind.LEVEL and not self._has_begun and _is_good_news(change, step)
            if change.kind in REASONS and change.skip != Skip.IN_PROGRESS and not is_start:
                for workload, kind in _subjects(change, step):
                    self._waiting.append((change, step, workload, kind))
                self.job.wake()
        self._has_begun = True

    def _send(self) -> float:
        while self._unsent or self._waiting:
            if self._is_evicting:
                return 0.1  # the eviction goes first
            # It keeps its name from one try to the next, so an answer that was lost does not double it.
            event = self._unsent = self._unsent or self._event(*self._waiting.popleft())
            try:
                self._api.request("POST", path("v1", "events", event["involvedObject"]["namespace"]), event)
            except ApiError as error:
                self._unsent = event if error.is_outage else None
                if error.status not in (404, 409):
                    raise
            self._unsent = None
        return WHEN_WOKEN

    def _event(self, change: Change, step: Step, workload: Workload, kind: str) -> Json:
        subject = {"apiVersion": "v1", "kind": kind, "name": workload.instance, "uid": workload.key}
        if kind != "Pod" and (key := service_of_workload(workload)):
            service = self._services.get(key)
            subject |= {"apiVersion": SERVICES_VERSION, "name": key.name, "uid": uid(service) if service else ""}
        at = format_time(step.snapshot.at)
        reason = f" ({change.skip})" if change.skip else ""
        return {
            "metadata": {"name": f"llmkube-watchdog.{secrets.token_hex(8)}"},
            "involvedObject": subject | {"namespace": workload.namespace},
            "reason": REASONS[change.kind],
            "message": f"Node {self._node}: {change.message[:900]}{reason}",
            "type": "Normal" if _is_good_news(change, step) else "Warning",
            "source": {"component": "llmkube-watchdog", "host": self._node},
            "firstTimestamp": at,
            "lastTimestamp": at,
            "count": 1,
        }


def _subjects(change: Change, step: Step) -> list[tuple[Workload, str]]:
    concerned = [change.workload] if change.workload else [w for w in step.snapshot.workloads if not w.terminating]
    services = {key: (workload, "InferenceService") for workload in concerned if (key := service_of_workload(workload))}
    pods = [
        (workload, "Pod") for workload in concerned if change.kind == Kind.EVICTED or not service_of_workload(workload)
    ]
    return [*services.values(), *pods]


def _is_good_news(change: Change, step: Step) -> bool:
    pressure = step.state.pressure
    return change.kind == Kind.LIFTED or (
        change.kind == Kind.LEVEL and pressure.known and pressure.level == Level.NORMAL
    )
