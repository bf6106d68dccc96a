"""The backstop's part in a cluster: it sees the kernel kill a pod, and ends one whose eviction cannot wait."""

import os
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import NamedTuple

import structlog

from agent.common.errors import UserError
from agent.common.jobs import Clock
from agent.ladder import Remedy, Rung
from agent.node.cgroups import Cgroups
from agent.node.files import ReadError, Table
from agent.policy.config import Mode
from agent.policy.forecast import STOP_OVERHEAD_SECONDS
from agent.policy.ledger import Attempt
from agent.policy.workload import Workload

# A kill calls for an eviction this long. After that the pod is a workload like any other.
KILL_SECONDS = 60.0
_MEMORY_EVENTS, _CGROUP_EVENTS = Table("oom oom_kill"), Table("populated")

log = structlog.get_logger()


class _Sight(NamedTuple):
    workload: Workload
    kills: int
    own_limit_hits: int  # the kernel counts these where the limit is, so a shortage of the node adds none


class KernelKills:
    def __init__(self, cgroups: Cgroups, clock: Clock) -> None:
        self._cgroups = cgroups
        self._clock = clock
        self._watched: dict[str, _Sight] = {}
        self._killed: dict[str, tuple[float, Workload]] = {}

    def watch(self, first: Iterable[Workload]) -> None:
        sights = (self._watched.get(workload.key) or self._look(workload) for workload in first)
        self._watched = {sight.workload.key: sight for sight in sights if sight}

    def among(self, workloads: Iterable[Workload]) -> tuple[Workload, ...]:
        """They have just been sized, so a size that goes with an unchanged count is from before the kill."""
        now = self._clock()
        for workload in workloads:
            if (before := self._watched.get(workload.key)) and (after := self._look(workload)):
                self._watched[workload.key] = after
                if after.kills > before.kills and after.own_limit_hits == before.own_limit_hits:
                    self._killed.setdefault(workload.key, (now, before.workload))
        self._killed = {key: (at, killed) for key, (at, killed) in self._killed.items() if now - at < KILL_SECONDS}
        return tuple(killed for _, killed in self._killed.values())

    def _look(self, workload: Workload) -> _Sight | None:
        with suppress(ReadError, KeyError):
            if events := _MEMORY_EVENTS.read(f"{self._cgroups.pods[workload.key]}/memory.events"):
                return _Sight(workload, events["oom_kill"], events["oom"])
        return None


def end_cgroup(attempt: Attempt, cgroups: Cgroups, is_accepted: Callable[[], bool]) -> Remedy:
    victim = attempt.victim
    was_ended = False

    def end() -> None:
        nonlocal was_ended
        if not is_accepted():  # the API server alone knows the disruption budgets
            raise UserError("its eviction has not been accepted")
        folder = cgroups.pods.get(victim.key)
        if folder and _kill_all_in(folder) and not was_ended:
            was_ended = True
            message = f"ended {victim.title} ({victim.instance}): memory would run out before the kubelet stops it"
            log.warning("victim_ended", message=message, name=victim.name, eviction_id=attempt.id)

    return Remedy(rung=Rung.END_CGROUP, start=end, seconds=STOP_OVERHEAD_SECONDS[Mode.KUBERNETES])


def _kill_all_in(folder: str) -> bool:
    """Whether anything ran there."""
    if not (_CGROUP_EVENTS.read(f"{folder}/cgroup.events") or {}).get("populated"):
        return False
    try:
        descriptor = os.open(f"{folder}/cgroup.kill", os.O_WRONLY)
        try:
            os.write(descriptor, b"1")
        finally:
            os.close(descriptor)
    except OSError as error:
        raise UserError(f"cannot write to {folder}/cgroup.kill: {error.strerror}") from None
    return True
