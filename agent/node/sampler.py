"""Puts the readings together: the cheap figures for a poll, and a whole snapshot for a decision."""

from collections import deque
from collections.abc import Iterable
from dataclasses import replace
from typing import Protocol

from agent.common.jobs import Clock
from agent.node.cgroups import Cgroups
from agent.node.files import ReadError
from agent.node.host_memory import HostMemory
from agent.node.shared_cgroups import SharedCgroups
from agent.node.stall import read_stall
from agent.policy.forecast import Sample, fill_rate
from agent.policy.level import THRASHING_STALL
from agent.policy.snapshot import Inventory, Limit, Memory, Snapshot
from agent.policy.usage import credit_device_memory
from agent.policy.workload import Workload

# 15 s of history at the least, however fast the polls come.
HISTORY_LENGTH, HISTORY_STEP_SECONDS = 300, 0.05
# One stalled pod on a busy node shows only faintly in the host's figure.
NOTICEABLE_STALL = 0.01


class Sizer(Protocol):
    def measure(self, workloads: tuple[Workload, ...]) -> tuple[tuple[Workload, ...], str]:
        """Those that still exist, with their sizes; and, if no size can be seen, why."""


class Sampler:
    def __init__(self, host: HostMemory, proc_root: str, cgroups: Cgroups, sizer: Sizer, clock: Clock) -> None:
        self._host = host
        self._stall_path = f"{proc_root}/pressure/memory"
        self._cgroups = cgroups
        self._shared = SharedCgroups(cgroups)
        self._sizer = sizer
        self._clock = clock
        self._history: dict[str, deque[Sample]] = {}
        self.latest = Memory(failure="memory has not been read yet")

    def poll(self) -> Memory:
        try:
            host, unexplained = self._host.read()
            ceiling = self._cgroups.ceiling(host.total_bytes)
        except ReadError as error:
            self.latest = Memory(failure=str(error))
        else:
            now = self._clock()
            shared, unreadable = self._shared.read(host.total_bytes)
            limits = tuple(self._with_rate(limit, now) for limit in (host, ceiling, *shared) if limit)
            self.latest = Memory(limits, unexplained, read_stall(self._stall_path), unreadable=tuple(unreadable))
        return self.latest

    def sample(self, inventory: Inventory, blocked: Iterable[Workload] = ()) -> Snapshot:
        """A `blocked` workload still counts as sharing its cgroup, since it is there that it has to fit again."""
        workloads, blind = self._sizer.measure(inventory.workloads)
        self._shared.find((*workloads, *blocked))
        # Memory comes last: a victim that is gone must never be paired with a reading from before it went.
        memory = self.poll()
        if memory.limits:  # containers come and go
            self._history = {limit.name: self._history[limit.name] for limit in memory.limits}
        parked = self._host.parked_bytes()
        inventory = replace(inventory, workloads=credit_device_memory(workloads, memory.unexplained_bytes - parked))
        return Snapshot(self._clock(), memory, inventory, blind, self._stalled(workloads, memory), parked)

    def _with_rate(self, limit: Limit, now: float) -> Limit:
        if limit.name not in self._history:
            self._history[limit.name] = deque(maxlen=HISTORY_LENGTH)
        history, latest = self._history[limit.name], (now, limit.available_bytes)
        rate = fill_rate(history, latest)
        if not history or now - history[-1][0] >= HISTORY_STEP_SECONDS:
            history.append(latest)
        return Limit(limit.name, limit.total_bytes, limit.available_bytes, limit.mapped_bytes, rate)

    def _stalled(self, workloads: tuple[Workload, ...], memory: Memory) -> tuple[str, ...]:
        if not memory.stall or max(memory.stall.some_10s, memory.stall.full_10s) < NOTICEABLE_STALL:
            return ()
        thrashes = memory.stall.full_10s >= THRASHING_STALL
        if thrashes:  # an unmanaged pod that started since the last look may be the cause
            self._cgroups.rescan()
        folders = self._cgroups.pods | {
            workload.key: self._cgroups.root + workload.cgroup for workload in workloads if workload.cgroup.strip("/")
        }
        return tuple(sorted(key for key in folders if self._cgroups.stalls_at_own_limit(folders[key], thrashes)))
