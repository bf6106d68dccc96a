"""Sizes pods from their cgroups. Their processes give only the RSS that is reported, and show a shared daemon."""

import sys
from collections import defaultdict
from collections.abc import Container
from contextlib import suppress
from dataclasses import dataclass, replace

from agent.common.jobs import Clock, Job
from agent.common.quantity import MIB
from agent.node.cgroups import Cgroups, pod_uid
from agent.node.commands import runtime_of
from agent.node.files import ReadError, read
from agent.node.processes import UNREADABLE, ProcessTable, argv_of, origin_of, process_key, resident_of
from agent.policy.workload import SHARED_DAEMONS, Size, Workload

# Reading the RSS of 2,000 processes at every scan took 0.8% of a core. Small ones, but for a pod's largest, take turns.
SMALL_BYTES, SCANS_PER_SMALL_READ = 32 * MIB, 12


@dataclass(slots=True)
class _Member:
    uid: str
    pid: int
    key: str
    cgroup_hash: int
    argv_hash: int = 0
    runtime: str = ""
    rss_bytes: int | None = None


class PodSizes:
    def __init__(self, cgroups: Cgroups, proc_root: str, interval: float, clock: Clock) -> None:
        self._cgroups = cgroups
        self._proc_root = proc_root
        self._interval = interval
        self._clock = clock
        self._table = ProcessTable(self._inspect)
        self._managed: frozenset[str] | None = None
        self._pods: dict[str, list[_Member]] = {}
        self._rss: dict[str, int] = {}
        self._daemons: dict[str, str] = {}
        self._scans = 0
        self.job = Job("process scan", self._scan)
        self._scan()

    def measure(self, workloads: tuple[Workload, ...]) -> tuple[tuple[Workload, ...], str]:
        self._managed = frozenset(workload.pod_uid for workload in workloads)
        if not self._cgroups.kubepods or not self._managed <= self._cgroups.pods.keys():
            self._cgroups.rescan()
        sized = tuple(workload for workload in map(self._sized, workloads) if workload)
        running = [workload for workload in sized if not workload.terminating]
        if running and not any(workload.size for workload in running):
            return sized, f"no pod's cgroup can be read under {self._cgroups.root}; is the host's mounted there?"
        return sized, ""

    def measure_coming(self, claimant: Workload) -> Workload:
        """A pod is still Pending for a moment after its container has started. One with no cgroup holds nothing."""
        if claimant.key not in self._cgroups.pods:
            self._cgroups.rescan()
        if self._cgroups.kubepods and claimant.key not in self._cgroups.pods:
            return replace(claimant, size=Size(0))
        return self._sized(claimant) or claimant

    def processes(self, pods: Container[str]) -> dict[str, list[str]]:
        """The keys of each of these pods' processes, new ones included. Any thread may ask."""
        found = defaultdict(list)
        for member in self._table.current(()).values():
            if member.uid in pods:
                found[member.uid].append(member.key)
        return found

    def _sized(self, workload: Workload) -> Workload | None:
        """None for a terminating pod whose cgroup has gone: only then is all of its memory back."""
        folder = self._cgroups.pods.get(workload.pod_uid)
        try:
            usage = self._cgroups.usage(folder) if folder else None
        except ReadError:
            return workload
        if usage is None:
            return None if workload.terminating and self._cgroups.kubepods else workload
        held, mapped = usage
        size = Size(held + mapped, mapped, self._rss.get(workload.pod_uid))
        return replace(workload, size=size, runtime=workload.runtime or self._daemons.get(workload.pod_uid, ""))

    def _scan(self) -> float:
        if self._table.refresh(self._clock()):
            self._pods = defaultdict(list)
            for member in self._table.entries.values():
                self._pods[member.uid].append(member)
            self._daemons = {member.uid: member.runtime for member in self._table.entries.values() if member.runtime}
        self._scans += 1
        managed = self._pods.keys() if self._managed is None else self._pods.keys() & self._managed
        self._rss = {uid: rss for uid in managed if (rss := self._sum_rss(self._pods[uid])) is not None}
        return self._interval

    def _sum_rss(self, members: list[_Member]) -> int | None:
        largest = max(members, key=lambda member: member.rss_bytes or 0)
        for member in members:
            is_due = (member.pid + self._scans) % SCANS_PER_SMALL_READ == 0
            if is_due or member is largest or member.rss_bytes is None or member.rss_bytes >= SMALL_BYTES:
                try:
                    member.rss_bytes = resident_of(member.pid).rss_bytes
                except UNREADABLE:
                    member.rss_bytes = None
        known = [member.rss_bytes for member in members if member.rss_bytes is not None]
        return sum(known) if known else None

    def _inspect(self, pid: int, member: _Member | None) -> _Member | None:
        # From a container the path reads `/../../burstable/podUID/ID`, so the UID is all that can be matched.
        cgroup = read(f"{self._proc_root}/{pid}/cgroup") or b""
        if not member or member.cgroup_hash != hash(cgroup):
            if not (uid := pod_uid(cgroup.decode("latin-1"))):
                return None
            member = _Member(sys.intern(uid), pid, process_key(pid, origin_of(pid)), hash(cgroup))
        with suppress(*UNREADABLE):
            argv = argv_of(pid)
            if (argv_hash := hash(tuple(argv))) != member.argv_hash:
                runtime = runtime_of(argv)
                return replace(member, argv_hash=argv_hash, runtime=runtime if runtime in SHARED_DAEMONS else "")
        return member
