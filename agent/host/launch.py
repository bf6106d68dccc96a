"""Who started a process: a supervisor, a person at a prompt, or neither; and on which terminal they would see it."""

import os
from contextlib import suppress
from typing import NamedTuple

import psutil

from agent.node.commands import is_shell
from agent.node.processes import UNREADABLE, Origin, origin_of

_SUPERVISORS = frozenset(("systemd", "init", "containerd-shim", "conmon", "supervisord", "runsv", "s6-supervise"))
_PTS_MAJOR, _CONSOLE_MAJOR, _CONSOLES = 136, 4, 64  # the devices after the consoles are serial ports
MOST_DESCRIPTORS = 128


class Launch(NamedTuple):
    is_supervised: bool = False
    typed_after_boot: float = 0.0  # when the job that it is part of was started at a shell's prompt, if it was


def launch_of(origin: Origin) -> Launch:
    with suppress(*UNREADABLE):
        if origin_of(origin.parent).name in _SUPERVISORS:
            return Launch(is_supervised=True)
        # Only an interactive shell gives each job a process group of its own.
        if origin.terminal and is_shell(origin_of((leader := origin_of(origin.process_group)).parent).name):
            return Launch(typed_after_boot=leader.seconds_after_boot)
    return Launch()


def terminal_of(process: psutil.Process, origin: Origin) -> str:
    """The path of its terminal or, as for a Jupyter kernel, its parent's if it has that open. Empty if it has none."""
    folder = f"{psutil.PROCFS_PATH}/{process.pid}"
    with suppress(*UNREADABLE):
        path = _path_of(origin.terminal or origin_of(origin.parent).terminal)
        is_attached = path and (origin.terminal or _has_open(folder, path))
        # A container numbers its terminals anew, so that path would be somebody else's here.
        is_here = is_attached and os.readlink(f"{folder}/ns/pid") == os.readlink("/proc/self/ns/pid")
        if is_here and process.uids().real in (0, os.stat(path).st_uid):
            return path
    return ""


def _path_of(device: int) -> str:
    major, minor = os.major(device), os.minor(device)
    if major == _PTS_MAJOR:
        return f"/dev/pts/{minor}"
    return f"/dev/tty{minor}" if major == _CONSOLE_MAJOR and minor < _CONSOLES else ""


def _has_open(folder: str, path: str) -> bool:
    for number in os.listdir(f"{folder}/fd")[:MOST_DESCRIPTORS]:
        with suppress(OSError):
            if os.readlink(f"{folder}/fd/{number}") == path:
                return True
    return False
