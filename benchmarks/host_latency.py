"""Real memory and the real /proc: from a crossing to the victim's exit, and to earlyoom's notice of the same one."""

import json
import mmap
import os
import random
import secrets
import select
import shutil
import signal
import statistics
import subprocess
import time
from contextlib import ExitStack
from typing import NamedTuple

from agent.common.quantity import GIB, KIB, MIB
from agent.node.files import Table
from benchmarks.figures import Row, note, spread
from benchmarks.lab import Lab
from benchmarks.processes import sleeper

CHUNK_BYTES = 256 * KIB  # the crossing and the exit are each timed to within the filling of one
OVERSHOOT_BYTES = 64 * MIB  # the fill ends this far below the threshold
TARGET = 0.10  # of earlyoom's time
MOST_BYTES = 1536 * MIB
_MEMINFO = Table("MemAvailable")


class Approach(NamedTuple):
    title: str
    headroom_bytes: int
    bytes_per_second: float
    trials: int


APPROACHES = (
    Approach("from 256 MiB above at 1 GiB/s", 256 * MIB, GIB, 31),
    Approach("from 768 MiB above at full speed", 768 * MIB, 100 * GIB, 31),
)


class Trial(NamedTuple):
    exit_seconds: float
    notice_seconds: float
    bytes_per_second: float


def measure() -> list[Row]:
    if _available_bytes() < 2 * MOST_BYTES:
        return [("Host latency", f"not measured: it needs {2 * MOST_BYTES / GIB:g} GiB available", "a result", False)]
    earlyoom = shutil.which("earlyoom")
    return [row for approach in APPROACHES for row in _rows(approach, earlyoom)]


def _rows(approach: Approach, earlyoom: str | None) -> list[Row]:
    trials, spoilt = [], 0
    while len(trials) < approach.trials:
        if trial := run_trial(approach, earlyoom):
            trials.append(trial)
        else:
            spoilt += 1
            assert spoilt <= approach.trials, "other programs move this machine's memory too much"
    exits, notices, rates = zip(*trials, strict=True)
    title = f"Crossing to the victim's exit, {approach.title}"
    target = f"median {TARGET:.2f} times earlyoom's at most"
    filled = note("The fill", f"median {statistics.median(rates) / GIB:.1f} GiB/s; {spoilt} spoilt trials repeated")
    if not earlyoom:
        return [(title, f"{spread(exits)}; not compared, as earlyoom is not installed", target, False), filled]
    ratio = statistics.median(exits) / statistics.median(notices)
    return [
        (title, f"{spread(exits)}; {ratio:.2f} times", target, ratio <= TARGET),
        note("The same crossings, to earlyoom's notice", spread(notices)),
        filled,
    ]


def run_trial(approach: Approach, earlyoom: str | None, *, by_sleep_command: bool = False) -> Trial | None:
    """A new agent each time, so this is always its first eviction. It can match only the two processes made here.

    A sleepCommand sends the same signal, so that both are timed alike.
    """
    with Lab() as lab:
        names = {priority: f"{priority}-{secrets.token_hex(8)}" for priority in ("batch", "high")}
        victim, _ = (lab.process(**sleeper(name)) for name in names.values())
        config = lab.folder() / "watchdog.yaml"
        entries = [{"name": key, "priority": key, "match": {"executable": name}} for key, name in names.items()]
        if by_sleep_command:
            entries[0]["sleepCommand"] = ["sh", "-c", f"kill {victim.pid}"]
        config.write_text(json.dumps({"workloads": entries}))
        threshold = _available_bytes() - approach.headroom_bytes
        agent = lab.agent(
            *(f"--config={config}", f"--state-dir={lab.folder()}", "--eviction-enabled", "--friendly-fire-guard=0"),
            "--evict-ahead=false",  # the time is taken from the crossing
            f"--memory-pressure-critical={threshold // KIB}Ki",
            f"--memory-pressure-warning={(threshold + approach.headroom_bytes // 2) // KIB}Ki",
        )
        watched = [os.pidfd_open(victim.pid)]
        lab.callback(os.close, watched[0])
        if earlyoom:
            argv = [earlyoom, "--dryrun", "-r", "0", "-s", "100", "-M", str(threshold // KIB)]
            watched.append(lab.process(argv, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE).stderr.fileno())
        # Longer than either's poll interval at this headroom, so that the crossing comes at a random phase of both.
        time.sleep(0.15 + random.uniform(0, 0.25))
        if earlyoom and b"low memory" in os.read(watched[1], 65536):
            return None
        trial = _fill(threshold, approach.bytes_per_second, watched)
        assert not trial or victim.wait() == -signal.SIGTERM, agent.log_file.read_text()
        return trial


def _fill(threshold: int, bytes_per_second: float, watched: list[int]) -> Trial | None:
    """The crossing is timed at the last reading above the threshold, so it is never late.

    None if another program's memory spoilt the trial, by causing the crossing or by undoing it.
    """
    with ExitStack() as chunks:
        began = above_at = time.monotonic()
        taken, rate, answered = 0, 0.0, {}
        while len(answered) < len(watched):
            now, short = time.monotonic(), threshold - _available_bytes()
            if short <= 0:
                if rate or answered or taken >= MOST_BYTES:
                    return None
                above_at = now
            elif not taken:
                return None
            rate = rate or (short > 0) * taken / (now - began)
            assert now - above_at < 10, "no answer to a crossing"
            is_due = short < OVERSHOOT_BYTES and taken < min(MOST_BYTES, (now - began) * bytes_per_second + 1)
            if is_due:
                chunks.enter_context(mmap.mmap(-1, CHUNK_BYTES, mmap.MAP_PRIVATE | mmap.MAP_POPULATE))
                taken += CHUNK_BYTES
            for ready in select.select(
                [each for each in watched if each not in answered], [], [], 0 if is_due else 0.001
            )[0]:
                if ready == watched[0] or b"low memory" in os.read(ready, 65536):
                    answered[ready] = time.monotonic() - above_at
        return Trial(answered[watched[0]], answered[watched[-1]], rate) if rate else None


def _available_bytes() -> int:
    return _MEMINFO.read("/proc/meminfo")["MemAvailable"] * KIB
