"""Stops process trees: SIGTERM, then SIGKILL when the grace period or the memory runs out."""

import signal
import threading
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass, replace

import psutil

from agent.common.jobs import WHEN_WOKEN, Clock, Job
from agent.host.scanner import Scanner
from agent.host.signals import send
from agent.host.trees import Tree
from agent.policy.forecast import is_out_of_time
from agent.policy.snapshot import Memory

POLL_SECONDS = 0.05
# A process stuck in a driver may never go, and is not worth twenty looks a second.
STUCK_AFTER_SECONDS, STUCK_POLL_SECONDS = 5.0, 1.0


@dataclass(frozen=True, slots=True)
class _Stop:
    tree: Tree
    since: float
    grace_seconds: float


class Stopper:
    def __init__(
        self, scanner: Scanner, memory: Callable[[], Memory], on_change: Callable[[], None], clock: Clock
    ) -> None:
        self._scanner = scanner
        self._memory = memory
        self._on_change = on_change
        self._clock = clock
        self._stops: dict[str, _Stop] = {}
        self._lock = threading.Lock()
        self.job = Job("stopper", self._follow, stuck_after_seconds=60)

    def stopping(self) -> list[Tree]:
        with self._lock:
            return [stop.tree for stop in self._stops.values()]

    def stop(self, tree: Tree, grace_seconds: float) -> None:
        """Raises PermissionError, with nothing signalled, if the root is not ours to signal."""
        root, *others = tree.processes
        send(root, signal.SIGTERM)
        _send_all(others, signal.SIGTERM)
        terminating = replace(tree, workload=replace(tree.workload, terminating=True))
        with self._lock:
            self._stops[tree.workload.key] = _Stop(terminating, self._clock(), grace_seconds)
        self.job.wake()

    def _follow(self) -> float:
        with self._lock:
            stops = list(self._stops.values())
        return min(map(self._follow_one, stops), default=WHEN_WOKEN)

    def _follow_one(self, stop: _Stop) -> float:
        key = stop.tree.workload.key
        tree = stop.tree.with_members(member for member in stop.tree.members if member.is_alive)
        if not tree.members:
            with self._lock:
                del self._stops[key]
            self._on_change()
            return WHEN_WOKEN
        if offspring := self._scanner.offspring(tree):
            tree = tree.with_members((*tree.members, *offspring))
        with self._lock:
            self._stops[key] = replace(stop, tree=tree)
        if offspring:  # the state file must list them, in case another agent has to finish this
            self._on_change()
        waited = self._clock() - stop.since
        is_late = waited >= POLL_SECONDS and is_out_of_time(tree.workload, waited, self._memory())
        if waited >= stop.grace_seconds or is_late:
            _send_all(tree.processes, signal.SIGKILL)
        return POLL_SECONDS if waited < stop.grace_seconds + STUCK_AFTER_SECONDS else STUCK_POLL_SECONDS


def _send_all(processes: Iterable[psutil.Process], number: int) -> None:
    for process in processes:
        with suppress(PermissionError):  # it will be reported as overdue
            send(process, number)
