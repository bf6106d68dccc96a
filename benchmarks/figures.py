"""Rows of the report, and what the kernel says that a process costs."""

import statistics
import time
from collections.abc import Sequence

from agent.node.files import Table

Row = tuple[str, str, str, bool]  # the measure, its result, its target, and whether that is met

_STATUS = Table("VmRSS VmHWM")


def note(measure: str, result: str) -> Row:
    """A figure with no target."""
    return measure, result, "", True


def spread(seconds: Sequence[float]) -> str:
    return f"median {statistics.median(seconds) * 1000:.0f} ms, worst {max(seconds) * 1000:.0f} ms of {len(seconds)}"


def cpu_seconds(pid: int) -> float:
    """From the process's CPU clock, as clock_getcpuclockid(3) names it. /proc counts only in steps of 10 ms."""
    return time.clock_gettime(~pid << 3 | 2)


def rss_mib(pid: int) -> tuple[float, float]:
    """Now, and at its peak."""
    kib = _STATUS.read(f"/proc/{pid}/status")
    assert kib, f"process {pid} has exited"
    return kib["VmRSS"] / 1024, max(kib["VmRSS"], kib["VmHWM"]) / 1024
