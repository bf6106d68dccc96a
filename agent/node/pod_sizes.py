"""Sizes pods from their cgroups. Their processes give only the RSS that is reported, and show a shared daemon."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, replace

import psutil

from agent.jobs import Clock, Job
from agent.node.cgroups import Cgroups, pod_uid
from agent.node.files import ReadError, read
from agent.node.processes import UNREADABLE, ProcessTable
from agent.policy.matching import runtime_of
from agent.policy.workload import SHARED_DAEMONS, Size, Workload


@dataclass(frozen=True, slots=True)
class _Member:
    uid: str
    process: psutil.Process
    runtime: str


class PodSizes:
    def __init__(self, cgroups: Cgroups, proc_root: str, interval: float, clock: Clock) -> None:
        self._cgroups, self._proc_root, self._interval, self._clock = cgroups, proc_root, interval, clock
        self._table = ProcessTable(self._inspect)
        self._managed: frozenset[str] | None = None
        self._rss: dict[str, int] = {}
        self._daemons: dict[str, str] = {}
        self.job = Job("process scan", self._scan)
        self._scan()

    def measure(self, workloads: tuple[Workload, ...]) -> tuple[tuple[Workload, ...], str]:
        self._managed = frozenset(each.key for each in workloads)
        if not self._cgroups.kubepods or not self._managed <= self._cgroups.pods.keys():
            self._cgroups.rescan()
        sized = tuple(each for each in map(self._sized, workloads) if each)
        running = [each for each in sized if not each.terminating]
        if running and not any(each.size for each in running):
            return sized, f"no pod's cgroup can be read under {self._cgroups.root}; is the host's mounted there?"
        return sized, ""

    def cgroups_of(self, workloads: tuple[Workload, ...]) -> Iterable[tuple[str, str]]:
        return ()  # they are among the pods' cgroups, all of which the sampler looks at

    def _sized(self, workload: Workload) -> Workload | None:
        """None for a terminating pod whose cgroup has gone: only then is all of its memory back."""
        folder = self._cgroups.pods.get(workload.key)
        try:
            usage = self._cgroups.usage(folder) if folder else None
        except ReadError:
            return workload
        if usage is None:
            return None if workload.terminating and self._cgroups.kubepods else workload
        held, mapped = usage
        size = Size(held + mapped, mapped, self._rss.get(workload.key))
        return replace(workload, size=size, runtime=workload.runtime or self._daemons.get(workload.key, ""))

    def _scan(self) -> float:
        self._table.refresh(self._clock())
        rss: dict[str, int] = {}
        members = [each for each in self._table.entries.values() if self._managed is None or each.uid in self._managed]
        for member in members:
            with suppress(*UNREADABLE):
                rss[member.uid] = rss.get(member.uid, 0) + member.process.memory_info().rss
        self._rss = rss
        self._daemons = {each.uid: each.runtime for each in self._table.entries.values() if each.runtime}
        return self._interval

    def _inspect(self, pid: int) -> _Member | None:
        # From a container the path reads `/../../burstable/podUID/ID`, so the UID is all that can be matched.
        uid = pod_uid((read(f"{self._proc_root}/{pid}/cgroup") or b"").decode("latin-1"))
        if not uid:
            return None
        process = psutil.Process(pid)
        runtime = ""
        with suppress(*UNREADABLE):
            runtime = runtime_of(process.cmdline())
        return _Member(uid, process, runtime if runtime in SHARED_DAEMONS else "")
