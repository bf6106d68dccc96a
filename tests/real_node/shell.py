"""Runs programs for the node rig."""

import json
import subprocess
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from tests.rig.tools import tool


def run(*command: str | Path, stdin: str = "", cwd: Path | None = None) -> str:
    """Returns what the program printed. A failure carries its error output."""
    done = subprocess.run(command, input=stdin, cwd=cwd, capture_output=True, text=True, check=False)
    if done.returncode:
        raise RuntimeError(f"{' '.join(map(str, command))} exited {done.returncode}:\n{done.stdout}{done.stderr}")
    return done.stdout


@contextmanager
def background(log: Path, *command: str | Path) -> Iterator[None]:
    """The program ends with the block, or with the tests if they are killed first."""
    with log.open("w") as output:
        process = subprocess.Popen(
            ("setpriv", "--pdeathsig", "KILL", *command), stdin=subprocess.DEVNULL, stdout=output, stderr=output
        )
    try:
        yield
    finally:
        process.kill()
        process.wait()


def until(what: str, probe: Callable[[], Any], seconds: float = 180) -> Any:
    """Returns the probe's first true answer. A program that fails counts as not yet."""
    deadline, failure = time.monotonic() + seconds, None
    while time.monotonic() < deadline:
        try:
            if answer := probe():
                return answer
        except (RuntimeError, OSError) as error:
            failure = error
        time.sleep(1)
    raise AssertionError(f"waited {seconds} s for {what}") from failure


def kubectl(*arguments: str, stdin: str = "") -> str:
    return run(tool("kubectl"), *arguments, stdin=stdin)


def items(*arguments: str) -> list[dict]:
    return json.loads(kubectl("get", *arguments, "--output=json"))["items"]
