"""Stops process trees: a request or SIGTERM, then SIGKILL when the grace period or the memory runs out."""

import signal
import threading
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass, replace

import psutil
import structlog

from agent.common.errors import UserError
from agent.common.jobs import WHEN_WOKEN, Clock, Job, in_background
from agent.host.scanner import Scanner
from agent.host.signals import send
from agent.host.trees import Tree
from agent.node.wakeups import on_exit
from agent.policy.forecast import is_out_of_time
from agent.policy.snapshot import Memory

POLL_SECONDS = 0.05
# A process stuck in a driver may never go, and is not worth twenty looks a second.
STUCK_AFTER_SECONDS, STUCK_POLL_SECONDS = 5.0, 1.0

log = structlog.get_logger()


@dataclass(frozen=True, slots=True, kw_only=True)
class Request:
    """Has another program stop the workload, in place of SIGTERM. Its calls run on threads of their own."""

    to: str  # that program, for the log
    send: Callable[[], None]  # raises a UserError if it fails
    is_only_a_prelude: bool = False  # signals follow it at once
    may_use_sigterm: bool = True  # if it fails, or half of the grace period passes
    after_sigkill: Callable[[], None] | None = None


@dataclass(slots=True)
class _Stop:
    tree: Tree
    since: float
    grace_seconds: float
    request: Request | None
    is_request_spent: bool = False  # nothing more will come of it
    was_terminated: bool = False
    was_killed: bool = False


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

    def stop(self, tree: Tree, grace_seconds: float, request: Request | None) -> None:
        """With no `request` it raises PermissionError, with nothing signalled, if the root is not ours to signal."""
        terminating = replace(tree, workload=replace(tree.workload, terminating=True))
        stop = _Stop(terminating, self._clock(), grace_seconds, request)
        if request:
            in_background("stop request", lambda: self._ask(request, stop))
        else:
            root, *others = tree.processes
            send(root, signal.SIGTERM)
            _send_all(others, signal.SIGTERM)
        with self._lock:
            self._stops[tree.workload.key] = stop
        on_exit(tree.root.process.pid, self.job.wake)
        self.job.wake()

    def _ask(self, request: Request, stop: _Stop) -> None:
        try:
            request.send()
            stop.is_request_spent = request.is_only_a_prelude
        except UserError as error:
            stop.is_request_spent = True
            message = f"asking {request.to} to stop {stop.tree.workload.title} failed, so it is signalled: {error}"
            log.warning("stop_request_failed", message=message, name=stop.tree.workload.name)
        self.job.wake()

    def _follow(self) -> float:
        with self._lock:
            stops = list(self._stops.values())
        return min(map(self._follow_one, stops), default=WHEN_WOKEN)

    def _follow_one(self, stop: _Stop) -> float:
        tree = stop.tree.with_members(member for member in stop.tree.members if member.is_alive)
        if not tree.members:
            self._finish(stop)
            return WHEN_WOKEN
        offspring = self._scanner.offspring(tree)
        stop.tree = tree.with_members((*tree.members, *offspring))
        if offspring:  # the state file must list them, in case another agent has to finish this
            self._on_change()
        waited = self._clock() - stop.since
        self._escalate(stop, waited)
        return POLL_SECONDS if waited < stop.grace_seconds + STUCK_AFTER_SECONDS else STUCK_POLL_SECONDS

    def _escalate(self, stop: _Stop, waited: float) -> None:
        request, tree = stop.request, stop.tree
        may_use_sigterm = request and request.may_use_sigterm
        is_unheeded = stop.is_request_spent or waited >= stop.grace_seconds / 2
        is_late = waited >= POLL_SECONDS and is_out_of_time(tree.workload, waited, self._memory())
        if waited >= stop.grace_seconds or is_late or (stop.is_request_spent and not may_use_sigterm):
            stop.was_killed = True
            _send_all(tree.processes, signal.SIGKILL)
        elif may_use_sigterm and is_unheeded and not stop.was_terminated:
            stop.was_terminated = True
            _send_all(tree.processes, signal.SIGTERM)

    def _finish(self, stop: _Stop) -> None:
        with self._lock:
            del self._stops[stop.tree.workload.key]
        if stop.was_killed and stop.request and stop.request.after_sigkill:
            in_background("after SIGKILL", stop.request.after_sigkill)
        self._on_change()


def _send_all(processes: Iterable[psutil.Process], number: int) -> None:
    for process in processes:
        with suppress(PermissionError):  # it will be reported as overdue
            send(process, number)
