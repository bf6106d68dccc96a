"""Real Ollama and a real llama.cpp router under a fixture `meminfo`, and respawns under the real /proc."""

import json
import os
import random
import secrets
import select
import statistics
import sys
import time
from contextlib import nullcontext
from subprocess import PIPE

from benchmarks.figures import Row, cpu_seconds, note, spread
from benchmarks.lab import Lab
from benchmarks.processes import sleeper
from tests.rig.host import CRITICAL, NORMAL, Host
from tests.rig.model_servers import Client, Ollama, Router, write_models
from tests.rig.waiting import until

IDLE_TRIALS, BUSY_TRIALS, RESPAWNS = 15, 3, 38
GRACE_SECONDS = 2
DEFAULT_TICK = "--memory-watchdog-interval=5s"
# It takes its 200 MiB at 1 GiB/s, and then says so.
SMALL_SERVER = """
import mmap, os, time
held = []
for _ in range(20):
    held.append(mmap.mmap(-1, 10 << 20, mmap.MAP_PRIVATE | mmap.MAP_POPULATE))
    time.sleep(0.005)
os.write(1, b"full")
time.sleep(60)
"""


def measure() -> list[Row]:
    return [*_unloads(Ollama), *_unloads(Router), *_respawns()]


def _unloads(kind: type[Ollama | Router]) -> list[Row]:
    with Lab() as lab:
        host = Host(lab.folder())
        host.declare("chat", match={"model": "chat"}, evictionProtection=True)
        host.declare("embed", match={"model": "embed"}, priority="batch")
        server = kind(write_models(lab.folder()), lab.folder(), host.kernel)
        lab.callback(server.close)
        server.load("chat")
        server.load("code")
        flags = ("--discover", "--eviction-enabled", "--max-evictions=99", "--evictable-runtimes=none")
        kept = f"--state-dir={lab.folder()}"
        timing = (DEFAULT_TICK, f"--max-grace-period={GRACE_SECONDS}", "--recovery-period=0.5s")
        agent = lab.agent(*host.flags, *flags, kept, *timing)

        def trial(is_busy: bool) -> float:
            embed = server.load("embed")
            gone = os.pidfd_open(embed.pid)
            lab.callback(os.close, gone)
            time.sleep(random.uniform(0.3, 0.6))
            with Client(server, "embed", tokens=2000) if is_busy else nullcontext() as client:
                if is_busy:
                    until(lambda: client.tokens)
                    embed.suspend()  # a tiny model would finish any request within its grace period
                host.kernel.memory(CRITICAL)
                crossed_at = time.monotonic()
                assert select.select([gone], [], [], 30)[0], agent.log_file.read_text()
                seconds = time.monotonic() - crossed_at
            host.kernel.memory(NORMAL)
            until(lambda: not agent.status()["blocks"] and agent.status()["level"] == "Normal")
            return seconds

        idle = [trial(False) for _ in range(IDLE_TRIALS)]
        busy = [trial(True) for _ in range(BUSY_TRIALS)]
    name = kind.__name__
    return [
        (f"{name}: crossing to an idle model's exit", spread(idle), "median 150 ms", statistics.median(idle) <= 0.15),
        (f"{name}: to a busy one's", spread(busy), f"its grace period, {GRACE_SECONDS} s", max(busy) <= GRACE_SECONDS),
    ]


def _respawns() -> list[Row]:
    """The thresholds keep the level Critical. The agent can match only the processes made here."""
    with Lab() as lab:
        prod, batch = (f"{name}-{secrets.token_hex(8)}" for name in ("prod", "batch"))
        entries = [
            {"name": "prod", "match": {"executable": prod}, "evictionProtection": True},
            {"name": "batch", "match": {"cmdline": batch}, "priority": "batch"},
        ]
        config, script = lab.folder() / "watchdog.yaml", lab.folder() / "server.py"
        config.write_text(json.dumps({"workloads": entries}))
        script.write_text(SMALL_SERVER)
        argv = [sys.executable, "-SI", str(script), batch]
        lab.process(**sleeper(prod))
        first = lab.process(argv, stdout=PIPE)
        first.stdout.read(4)
        thresholds = ("--memory-pressure-warning=0.9999", "--memory-pressure-critical=0.9999")
        flags = ("--eviction-enabled", "--friendly-fire-guard=0", f"--state-dir={lab.folder()}", DEFAULT_TICK)
        agent = lab.agent(f"--config={config}", *thresholds, *flags)
        first.wait(30)
        lives, full = [], 0
        for _ in range(RESPAWNS):
            time.sleep(random.uniform(0.1, 0.3))
            began = time.monotonic()
            full += bool(lab.process(argv, stdout=PIPE).communicate(timeout=30)[0])
            lives.append(time.monotonic() - began)
        before = cpu_seconds(agent.process.pid)
        time.sleep(20)
        share = (cpu_seconds(agent.process.pid) - before) / 20
    return [
        ("A respawn, from its start to its end", spread(lives), "100 ms, every one", max(lives) <= 0.1),
        note("Respawns that reached their full 200 MiB", f"{full} of {RESPAWNS}"),
        note("CPU at Critical, during a block", f"{share:.2%}"),
    ]
