"""The wrapper's wait for its block to lift. It only reads the agent's status."""

import json
import os
import socket
import time
from collections.abc import Callable
from typing import NamedTuple

from agent.host.exec.line import ExecLine, is_allowed

POLL_SECONDS = 0.5
ANSWER_SECONDS = 2.0
MOST_ANSWER_BYTES = 16 * 2**20
# An agent that is silent for less than this is taken to be restarting, and its block to stand.
RESTART_SECONDS = 30.0


class _Answer(NamedTuple):
    agent_uid: int
    block: str  # why the command must wait; empty if it need not
    instances: list[str]


def wait_for_room(line: ExecLine, port: int, evicted_pid: int | None, say: Callable[[str], None]) -> None:
    """At the first start, an agent that does not answer is no reason to wait."""
    answered_at = time.monotonic() if evicted_pid else None
    said = ""
    if evicted_pid:
        time.sleep(POLL_SECONDS)  # the agent signals before it reports
    while True:
        if answer := _ask(port, line.group(os.getuid())):
            if not (answered_at or is_allowed(line.priority, os.getuid(), answer.agent_uid)):
                say(f"only root and the agent's user may give --priority {line.priority}; it runs as normal")
            answered_at = time.monotonic()
            if not answer.block and f"pid {evicted_pid}" not in answer.instances:
                return
            if answer.block and answer.block != said:
                say(said := answer.block)
        elif not answered_at:
            return
        elif time.monotonic() - answered_at > RESTART_SECONDS:
            say(f"no agent has answered on port {port} for {RESTART_SECONDS:g} s (see --port), so the wait ends")
            return
        time.sleep(POLL_SECONDS)


def _ask(port: int, group: str) -> _Answer | None:
    """None if no agent answers. 9090 is Prometheus's port too."""
    try:
        status = json.loads(_get_status(port))
        blocks = [
            f"{block['name']} was evicted because {block['cause']}; waiting for {block['explanation']}"
            for block in status["blocks"]
            if block["group"] == group
        ]
        return _Answer(status["uid"], "".join(blocks[:1]), [each["instance"] for each in status["workloads"]])
    except (OSError, ValueError, LookupError, TypeError, RecursionError):
        return None


def _get_status(port: int) -> bytes:
    """By hand, since an HTTP client would add half to the wrapper's memory and start."""
    deadline, answer = time.monotonic() + ANSWER_SECONDS, b""
    with socket.socket() as connection:
        connection.settimeout(ANSWER_SECONDS)
        connection.connect(("127.0.0.1", port))
        connection.sendall(b"GET /status HTTP/1.0\r\n\r\n")
        while len(answer) < MOST_ANSWER_BYTES and time.monotonic() < deadline and (chunk := connection.recv(2**16)):
            answer += chunk
    return answer.partition(b"\r\n\r\n")[2]
