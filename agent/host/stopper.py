"""Stops process trees: SIGTERM, then SIGKILL when the grace period or the memory runs out."""

import signal
import threading
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace

from agent.host.signals import is_alive, send
from agent.host.trees import Forest, Tree
from agent.jobs import WHEN_WOKEN, Clock, Job
from agent.policy.forecast import is_out_of_time
from agent.policy.snapshot import Memory

POLL_SECONDS = 0.05


@dataclass(frozen=True, slots=True)
class _Stop:
    tree: Tree
    since: float
    grace_seconds: float


class Stopper:
    def __init__(self, forest: Forest, memory: Callable[[], Memory], on_gone: Callable[[], None], clock: Clock) -> None:
        self._forest, self._memory, self._on_gone, self._clock = forest, memory, on_gone, clock
        self._stops: dict[str, _Stop] = {}
        self._lock = threading.Lock()
        self.job = Job("stopper", self._follow)

    def stopping(self) -> list[Tree]:
        with self._lock:
            return [stop.tree for stop in self._stops.values()]

    def stop(self, tree: Tree, grace_seconds: float) -> None:
        """Raises PermissionError, with nothing signalled, if the root is not ours to signal."""
        send(tree.processes[0], signal.SIGTERM)
        _send_all(replace(tree, processes=tree.processes[1:]), signal.SIGTERM)
        terminating = Tree(replace(tree.workload, terminating=True), tree.processes)
        with self._lock:
            self._stops[tree.workload.key] = _Stop(terminating, self._clock(), grace_seconds)
        self.job.wake()

    def _follow(self) -> float:
        with self._lock:
            stops = list(self._stops.items())
        delay = WHEN_WOKEN
        for key, stop in stops:
            tree = replace(stop.tree, processes=tuple(filter(is_alive, stop.tree.processes)))
            if not tree.processes:
                with self._lock:
                    del self._stops[key]
                self._on_gone()
                continue
            tree = replace(tree, processes=(*tree.processes, *self._forest.offspring(tree)))
            with self._lock:
                self._stops[key] = replace(stop, tree=tree)
            waited = self._clock() - stop.since
            is_late = waited >= POLL_SECONDS and is_out_of_time(tree.workload, waited, self._memory())
            if waited >= stop.grace_seconds or is_late:
                _send_all(tree, signal.SIGKILL)
            # A process stuck in a driver may never go, and is not worth twenty looks a second.
            delay = min(delay, POLL_SECONDS if waited < stop.grace_seconds + 5 else 1.0)
        return delay


def _send_all(tree: Tree, number: int) -> None:
    for process in tree.processes:
        with suppress(PermissionError):  # it will be reported as overdue
            send(process, number)
