"""A table of the host's processes that is cheap to keep fresh."""

import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import Generic, TypeVar

import psutil

T = TypeVar("T")

# psutil raises the last four when a file in /proc is cut short.
UNREADABLE = (psutil.Error, OSError, ValueError, IndexError, KeyError, RuntimeError)
LONGEST_UNSEEN_SECONDS = 120.0


class ProcessTable(Generic[T]):
    """Listing 2,000 processes costs 3 ms and reading them 100 ms, so each is read again only as its age doubles.

    That still catches an `exec` or a move to another cgroup, which nearly always follow soon after the start.
    """

    def __init__(self, inspect: Callable[[int], T | None]) -> None:
        self.entries: dict[int, T] = {}
        self._inspect = inspect
        self._schedule: dict[int, tuple[float, float]] = {}  # when each began, and when to look again

    def refresh(self, now: float) -> None:
        entries, schedule = {}, {}
        for pid in _pids():
            times = self._schedule.get(pid) or (now - (0 if self._schedule else _age(pid)), now)
            entry = self.entries.get(pid)
            if now >= times[1]:
                entry = self._read(pid)
                # The PID spreads the second looks, which would otherwise all fall in one scan.
                wait = min(LONGEST_UNSEEN_SECONDS, now - times[0]) * (1 - pid % 8 / 32)
                times = (times[0], now + wait)
            schedule[pid] = times
            if entry is not None:
                entries[pid] = entry
        self.entries, self._schedule = entries, schedule

    def current(self, again: Iterable[int]) -> dict[int, T]:
        """The table with new processes and these ones read now. Any thread may ask: it changes nothing."""
        seen, entries = self._schedule, dict(self.entries)
        for pid in {*again, *(pid for pid in _pids() if pid not in seen)}:
            entries.pop(pid, None)
            if (entry := self._read(pid)) is not None:
                entries[pid] = entry
        return entries

    def _read(self, pid: int) -> T | None:
        with suppress(*UNREADABLE):
            return self._inspect(pid)
        return None


def use_proc_root(proc_root: str) -> None:
    if psutil.LINUX:
        psutil.PROCFS_PATH = proc_root


def can_see_others() -> bool:
    """False under `hidepid`, and where the folder is not a /proc at all."""
    with suppress(*UNREADABLE):
        return bool(psutil.Process(1).status())
    return False


def _age(pid: int) -> float:
    with suppress(*UNREADABLE):
        return max(0.0, time.time() - psutil.Process(pid).create_time())
    return 0.0


def _pids() -> list[int]:
    with suppress(*UNREADABLE):
        return psutil.pids()
    return []
