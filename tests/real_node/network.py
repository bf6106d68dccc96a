"""A network namespace with no route out, which the control plane and the node share."""

import ctypes
import os
from collections.abc import Iterator
from contextlib import contextmanager

from tests.real_node.shell import run

HOST_IP = "192.168.77.1"
NODE_IP = "192.168.77.2"
API_PORT = 6443
TAP = "tap0"
CLONE_NEWNET = 0x40000000


@contextmanager
def private_network() -> Iterator[None]:
    """Moves this thread, and whatever it starts, into a new namespace. It has no name, so it goes when they do."""
    libc = ctypes.CDLL(None, use_errno=True)
    with open("/proc/thread-self/ns/net") as original:
        if libc.unshare(CLONE_NEWNET):
            raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
        try:
            run("ip", "link", "set", "lo", "up")
            run("ip", "tuntap", "add", TAP, "mode", "tap")
            run("ip", "addr", "add", f"{HOST_IP}/24", "dev", TAP)
            run("ip", "link", "set", TAP, "up")
            run("ip", "route", "add", "10.244.0.0/24", "via", NODE_IP)
            yield
        finally:
            libc.setns(original.fileno(), CLONE_NEWNET)
