"""The most that each workload has held, in any of its runs. `doctor` suggests a claim from it."""

from collections.abc import Sequence
from typing import NamedTuple

from agent.policy.decide import Step
from agent.policy.workload import Workload
from agent.report.changes import Change

REMEMBERED_SECONDS = 3600.0  # after its last run


class Peak(NamedTuple):
    host_bytes: int = 0
    gpu_bytes: int = 0
    seen_at: float = 0.0


class Peaks:
    def __init__(self) -> None:
        self._peaks: dict[str, Peak] = {}  # by title

    def report(self, step: Step, changes: Sequence[Change]) -> None:
        now = step.snapshot.at
        peaks = {title: peak for title, peak in self._peaks.items() if now - peak.seen_at < REMEMBERED_SECONDS}
        for workload in step.snapshot.workloads:
            before, (host_bytes, gpu_bytes) = peaks.get(workload.title) or Peak(), workload.own_sizes
            peaks[workload.title] = Peak(max(before.host_bytes, host_bytes), max(before.gpu_bytes, gpu_bytes), now)
        self._peaks = peaks

    def of(self, workload: Workload) -> Peak:
        return self._peaks.get(workload.title) or Peak()
