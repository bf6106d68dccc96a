"""`replay` of a record of a full node, nearly as large as a record can be. The real rules make its steps."""

import json
import random
import time
import uuid
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from agent.common.quantity import GIB, MIB
from agent.formats.record import Header, encode_header, encode_step
from agent.node.files import ReadError
from agent.policy.decide import State, Step, decide
from agent.policy.snapshot import HOST, Inventory, Limit, Memory, Snapshot
from agent.policy.workload import Size, Workload
from agent.settings import Settings
from benchmarks.figures import Row, rss_mib
from benchmarks.lab import Lab
from benchmarks.pods import FULL_NODE
from tests.rig.command import COMMAND, environment

RECORD_BYTES = 120 * MIB


def measure() -> list[Row]:
    with Lab() as lab:
        record, output = lab.folder() / "record.jsonl", lab.folder() / "timeline.json"
        count = _write_record(record)
        began = time.monotonic()
        argv = [COMMAND, "replay", str(record), "-o", "json"]
        process, mib = lab.process(argv, env=environment(), stdout=lab.enter_context(output.open("wb"))), 0.0
        while process.poll() is None:
            with suppress(AssertionError, ReadError):  # it has just exited
                mib = rss_mib(process.pid)[1]
            time.sleep(0.05)
        seconds = time.monotonic() - began
        assert json.loads(output.read_text())["replayed_steps"] == count
    return [
        (f"`replay` of 120 MiB, {count} steps", f"{seconds:.1f} s", "10 s at most", seconds <= 10),
        ("Its peak RSS", f"{mib:.0f} MiB", "150 MiB at most", mib <= 150),
    ]


def _write_record(path: Path) -> int:
    """Every size changes at every step, and the level goes to Critical and back, in a dry run."""
    policy, state, tick = Settings(node_name="node", dry_run=True).policy(), State(), 0
    pods = [
        Workload(key=str(uuid.uuid4()), name=f"llm-{index}", namespace="models", instance=f"llm-{index}-7d9c5-x2x4z")
        for index in range(FULL_NODE)
    ]
    with path.open("wb") as file:
        file.write(encode_header(Header(agent_version="0", node="node", policy=policy)))
        while file.tell() < RECORD_BYTES:
            tick += 1
            sized = tuple(replace(pod, size=Size(random.randrange(400 * MIB, 500 * MIB))) for pod in pods)
            memory = Memory((Limit(HOST, 64 * GIB, (3 if tick % 100 < 50 else 10) * GIB),))
            snapshot = Snapshot(1.8e9 + 5 * tick, memory, Inventory(sized))
            before, (state, decision) = state, decide(state, snapshot, (), policy)
            file.write(encode_step(Step(tick, before, snapshot, (), state, decision)))
    return tick
