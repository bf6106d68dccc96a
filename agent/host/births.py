"""While something is blocked, notices a new server within milliseconds. A full scan that often would cost too much."""

import threading
from collections.abc import Callable, Iterable
from contextlib import suppress

import psutil

from agent.common.jobs import WHEN_WOKEN, Clock, Job
from agent.node.commands import Argv
from agent.node.files import Table, read
from agent.node.processes import UNREADABLE

POLL_SECONDS = 0.04
# A supervisor forks, and a start script may run for a while, before either becomes the server.
YOUNG_SECONDS = 3.0
# Beyond this many new PIDs, listing the processes is cheaper than trying each.
MOST_PIDS_TO_TRY = 100
_STATUS = Table("Tgid")


class Births:
    def __init__(
        self, is_of_interest: Callable[[Argv], bool], on_birth: Callable[[set[int]], None], clock: Clock
    ) -> None:
        self._is_of_interest = is_of_interest
        self._on_birth = on_birth
        self._clock = clock
        self._is_watching = False
        self._last_pid: int | None = None
        self._listed: set[int] | None = None
        self._young: dict[int, tuple[float, Argv]] = {}  # when each was first seen, and its command line
        self._lock = threading.Lock()
        self.job = Job("new processes", self._poll, stuck_after_seconds=60)

    def watch(self, is_wanted: bool) -> None:
        if is_wanted != self._is_watching:
            self._is_watching = is_wanted
            self.job.wake()

    def look(self) -> None:
        """Any thread may, ahead of the next poll."""
        with self._lock:
            if self._is_watching:
                self._look()
            else:
                self._last_pid = self._listed = None

    def _poll(self) -> float:
        self.look()
        return POLL_SECONDS if self._is_watching else WHEN_WOKEN

    def _look(self) -> None:
        now = self._clock()
        candidates = dict(self._young)
        for pid in filter(_is_process, self._new_pids()):
            candidates.setdefault(pid, (now, ()))
        self._young = {}
        born = set()
        for pid, (seen_at, earlier_argv) in candidates.items():
            with suppress(*UNREADABLE):
                argv = psutil.Process(pid).cmdline()
                if argv != earlier_argv and self._is_of_interest(argv):
                    born.add(pid)
                if now - seen_at < YOUNG_SECONDS:
                    self._young[pid] = (seen_at, argv)
        if born:
            self._on_birth(born)

    def _new_pids(self) -> Iterable[int]:
        before, last = self._last_pid, _last_pid()
        self._last_pid = last
        if before and last and 0 <= last - before <= MOST_PIDS_TO_TRY:
            return range(before + 1, last + 1)
        listed = self._listed
        with suppress(*UNREADABLE):
            self._listed = set(psutil.pids())
        return (self._listed or set()) - listed if listed else ()


def _last_pid() -> int | None:
    """The PID that the kernel gave out last, to a process or to a thread."""
    with suppress(*UNREADABLE):
        return int((read(f"{psutil.PROCFS_PATH}/loadavg") or b"").split()[4])
    return None


def _is_process(pid: int) -> bool:
    """A thread shows its process's command line, and a busy server starts many."""
    with suppress(*UNREADABLE):
        return _STATUS.read(f"{psutil.PROCFS_PATH}/{pid}/status") == {"Tgid": pid}
    return False
