"""Waiting for real processes, without fixed sleeps."""

import socket
import time


def until(condition, what="", timeout=30):
    """The condition's first true value. The timeout only ends a failure; it is no measure of speed."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {what or condition}"
        time.sleep(0.05)
    return value


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]
