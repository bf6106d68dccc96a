"""Runs another program, with no shell and for a bounded time."""

import os
import signal
import subprocess
import tempfile
from collections.abc import Sequence
from contextlib import suppress
from typing import IO

from agent.common.errors import UserError
from agent.common.quantity import format_seconds

KEPT_OUTPUT_BYTES = 4096
_SECRET_VARIABLE = "WATCHDOG_NOTIFY_URL"


def run_program(argv: Sequence[str], seconds: float) -> str:
    """The start of its output. Raises a UserError unless it exits with 0 in time."""
    # Not a pipe: a server that the program leaves running would hold that open, and die when we closed it.
    try:
        with tempfile.TemporaryFile() as file:
            status = _run(argv, seconds, b"", file)
            output = os.pread(file.fileno(), KEPT_OUTPUT_BYTES, 0).decode(errors="replace").strip()
    except OSError as error:
        raise UserError(f"cannot keep the output of {argv[0]}: {error}") from None
    if status:
        raise UserError(f"{argv[0]} exited with {status}" + (f": {output[:200]}" if output else ""))
    return output


def feed_program(argv: Sequence[str], seconds: float, stdin: bytes) -> None:
    """The same for a program whose output is dropped."""
    if status := _run(argv, seconds, stdin, subprocess.DEVNULL):
        raise UserError(f"{argv[0]} exited with {status}")


def _run(argv: Sequence[str], seconds: float, stdin: bytes, output: IO[bytes] | int) -> int:
    environment = {name: value for name, value in os.environ.items() if name.upper() != _SECRET_VARIABLE}
    try:
        process = subprocess.Popen(
            argv, stdin=subprocess.PIPE, stdout=output, stderr=output, env=environment, start_new_session=True
        )
    except OSError as error:
        raise UserError(f"cannot run {argv[0]}: {error.strerror}") from None
    # The example unit shields the agent from the OOM killer, and a child would inherit that.
    with suppress(OSError), open(f"/proc/{process.pid}/oom_score_adj", "w") as adjustment:
        adjustment.write("0")
    try:
        process.communicate(stdin, seconds)
    except subprocess.TimeoutExpired:
        with suppress(OSError, subprocess.TimeoutExpired):
            os.killpg(process.pid, signal.SIGKILL)
            process.wait(1)
        raise UserError(f"{argv[0]} did not end within {format_seconds(seconds)}") from None
    return process.returncode
