"""What `exec` adds to a command's start, beside an agent, and what it holds while it waits."""

import statistics
import subprocess
import time

import psutil

from benchmarks.figures import Row, rss_mib, spread
from benchmarks.lab import Lab
from tests.rig.command import COMMAND, environment
from tests.rig.waiting import until

RUNS = 20


def measure() -> list[Row]:
    with Lab() as lab:
        wrapper = [COMMAND, "exec", f"--port={lab.agent().port}", "--rerun", "--"]
        added = [_seconds([*wrapper, "true"]) - _seconds(["true"]) for _ in range(RUNS)]
        process = lab.process([*wrapper, "sleep", "60"], env=environment())
        until(lambda: [child for child in psutil.Process(process.pid).children() if child.name() == "sleep"])
        mib = rss_mib(process.pid)[1]
    median = statistics.median(added)
    return [
        ("Added to a command's start and exit", spread(added), "a median under 150 ms", median < 0.15),
        ("Its peak RSS while it waits", f"{mib:.1f} MiB", "under 20 MiB", mib < 20),
    ]


def _seconds(argv: list[str]) -> float:
    began = time.monotonic()
    subprocess.run(argv, check=True, env=environment())
    return time.monotonic() - began
