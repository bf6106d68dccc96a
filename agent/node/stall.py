"""Pressure stall information, of the host or of one cgroup."""

import re

from agent.node.files import ReadError, read
from agent.policy.snapshot import Stall

_FORMAT = re.compile(rb"some avg10=(\d+\.?\d*) .*\nfull avg10=(\d+\.?\d*) avg60=(\d+\.?\d*) ")


def read_stall(path: str) -> Stall | None:
    """None on a kernel without it. One booted with `psi=0` has the file, and refuses to read it."""
    try:
        found = _FORMAT.match(read(path) or b"")
    except ReadError:
        return None
    return Stall(*(float(percent) / 100 for percent in found.groups())) if found else None
