"""Remembers what was available under one limit, to tell how fast it fills."""

from collections import deque

from agent.policy.forecast import Sample, fill_rate

# 15 s of history at the least, however fast the polls come.
HISTORY_LENGTH, HISTORY_STEP_SECONDS = 300, 0.05


class FillHistory:
    def __init__(self) -> None:
        self._samples: deque[Sample] = deque(maxlen=HISTORY_LENGTH)

    def add(self, now: float, available_bytes: int) -> None:
        if not self._samples or now - self._samples[-1][0] >= HISTORY_STEP_SECONDS:
            self._samples.append((now, available_bytes))

    def rate(self, now: float, available_bytes: int) -> float:
        """Bytes per second. It takes the reading in as well."""
        rate = fill_rate(self._samples, (now, available_bytes))
        self.add(now, available_bytes)
        return rate
