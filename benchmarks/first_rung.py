"""Real memory and the real /proc: from a crossing until a sleepCommand reaches the victim, and until a signal does."""

import statistics

from benchmarks.figures import Row, note, spread
from benchmarks.host_latency import APPROACHES, run_trial

TRIALS = 21


def measure() -> list[Row]:
    approach, spoilt = APPROACHES[0], 0
    sleeps: list[float] = []
    signals: list[float] = []
    while len(sleeps) < TRIALS:  # in turns, so that both meet the same load
        is_sleep = len(sleeps) < len(signals)
        if trial := run_trial(approach, None, by_sleep_command=is_sleep):
            (sleeps if is_sleep else signals).append(trial.exit_seconds)
        else:
            spoilt += 1
            assert spoilt <= 2 * TRIALS, "other programs move this machine's memory too much"
    ratio = statistics.median(sleeps) / statistics.median(signals)
    title = f"Crossing to the first rung's request, {approach.title}"
    return [
        (title, f"{spread(sleeps)}; {ratio:.2f} times", "median no slower than a signal's", ratio <= 1),
        note("The same, to a signal", spread(signals)),
    ]
