"""Work that repeats on a thread of its own."""

import random
import threading
import time
from collections.abc import Callable, Iterable

import structlog

from agent.policy.backoff import backoff_seconds
from agent.policy.errors import UserError

Clock = Callable[[], float]
WHEN_WOKEN = 3600.0  # the delay of a job with nothing to do

log = structlog.get_logger()


def steady_clock() -> Clock:
    """Wall-clock time, so that it means something after a restart, but it never jumps."""
    offset = time.time() - time.monotonic()
    return lambda: offset + time.monotonic()


class Job:
    """`step` returns the seconds until it should run again.

    A UserError is trouble outside the agent, and is retried with backoff. Any other ends the job and fails /healthz.
    """

    def __init__(self, name: str, step: Callable[[], float]) -> None:
        self.name = name
        self.failures = 0
        self.woken = threading.Event()
        self._step = step
        self._stopped = threading.Event()
        self._thread = threading.Thread(target=self._run, name=name, daemon=True)

    def wake(self) -> None:
        self.woken.set()

    def turn(self) -> float:
        self.woken.clear()
        try:
            delay = self._step()
        except UserError as error:
            self.failures += 1
            report = log.warning if self.failures == 1 else log.debug
            report("retrying", job=self.name, message=str(error))
            return min(error.retry_after_seconds, 60) + backoff_seconds(self.failures, random.random())
        if self.failures:
            log.info("recovered", job=self.name, message=f"{self.name} works again")
        self.failures = 0
        return delay

    def start(self) -> None:
        """Does nothing the second time."""
        if not self._thread.ident:
            self._thread.start()

    def stop(self) -> None:
        self._stopped.set()
        self.wake()

    def join(self, seconds: float) -> None:
        if self._thread.ident:
            self._thread.join(seconds)

    @property
    def dead(self) -> bool:
        return self._thread.ident is not None and not self._thread.is_alive() and not self._stopped.is_set()

    def _run(self) -> None:
        try:
            while not self._stopped.is_set():
                delay = self.turn()
                if not self._stopped.is_set():  # `turn` may have cleared the wake-up that `stop` sent
                    (self._stopped if self.failures else self.woken).wait(delay)
        except Exception:
            log.exception("job_died", job=self.name, message=f"{self.name} has stopped for good")


def dead_jobs(jobs: Iterable[Job]) -> list[str]:
    return [f"the {job.name} thread has died" for job in jobs if job.dead]
