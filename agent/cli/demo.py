"""`demo`: the whole story on this machine, with no cluster and no root."""

import argparse
import os
import signal
import sys
import time

import structlog

from agent.common.errors import UserError
from agent.common.quantity import MIB, format_bytes
from agent.demo.stage import MOST_UNITS, Stage, StoryError
from agent.demo.story import tell
from agent.node.host_memory import HostMemory
from agent.settings import ENV_PREFIX

SECONDS = 55.0
STORY_SECONDS = 10.0
# The story is told in steps of one unit. A larger one is harder for other programs to drown out.
FIRST_UNIT_BYTES, SMALLEST_UNIT_BYTES, LARGEST_UNIT_BYTES = 64 * MIB, 24 * MIB, 192 * MIB


def configure(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "It takes about 600 MiB for a few seconds, and never more than half of what is available."


def run(args: argparse.Namespace) -> int:
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    for variable in [name for name in os.environ if name.upper().startswith(ENV_PREFIX)]:
        del os.environ[variable]  # the reader's own settings must not steer an agent that has eviction on
    structlog.configure(wrapper_class=structlog.make_filtering_bound_logger("warning"))  # the story tells the rest
    deadline, wanted = time.monotonic() + SECONDS, FIRST_UNIT_BYTES
    while True:
        try:
            with Stage(_unit_bytes(wanted), deadline) as stage:
                tell(stage)
            return 0
        except StoryError as error:
            if time.monotonic() > deadline - STORY_SECONDS:
                print(f"llmkube-watchdog: the demo {error}", file=sys.stderr)
                return 1
            print(f"\nThe demo {error}; other programs may have moved the memory. Starting again.\n")
            wanted = min(LARGEST_UNIT_BYTES, 2 * wanted)


def _unit_bytes(wanted: int) -> int:
    available = HostMemory("/proc").read()[0].available_bytes
    units = 2 * (MOST_UNITS + 5)  # the outsider's and the workloads', twice over
    if available < units * SMALLEST_UNIT_BYTES:
        needed = format_bytes(units * SMALLEST_UNIT_BYTES)
        raise UserError(f"the demo needs {needed} of memory available, and there is {format_bytes(available)}")
    return min(wanted, available // units)
