"""Whether the jobs that store something are succeeding, for `status` and the metrics."""

from collections.abc import Iterator

from prometheus_client import generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from agent.common.jobs import Job
from agent.report.metrics import PREFIX

HUNG_SECONDS = 5.0


class Writes(Collector):
    def __init__(self, jobs: dict[str, Job]) -> None:
        """Each job goes by the name of what it stores."""
        self._jobs = jobs

    def notes(self) -> list[str]:
        return [f"saving the {name} fails: {cause}" for name, job in self._jobs.items() if (cause := _failure(job))]

    def render(self) -> bytes:
        return generate_latest(self)

    def collect(self) -> Iterator[Metric]:
        failing = GaugeMetricFamily(PREFIX + "write_failing", "1 while writes fail or hang.", labels=["data"])
        failed = CounterMetricFamily(PREFIX + "write_failures", "Writes that failed.", labels=["data"])
        for name, job in self._jobs.items():
            failing.add_metric([name], float(bool(_failure(job))))
            failed.add_metric([name], job.all_failures)
        yield failing
        yield failed


def _failure(job: Job) -> str:
    return job.failure or ("a write does not end" if job.busy_seconds > HUNG_SECONDS else "")
