"""Signals that reach the process that was meant, or nobody."""

from contextlib import suppress

import psutil

from agent.node.files import read
from agent.node.processes import UNREADABLE


def is_alive(process: psutil.Process) -> bool:
    """The first thread of a large process turns zombie seconds before the last has given the memory back."""
    try:
        return process.is_running() and (process.status() != psutil.STATUS_ZOMBIE or process.num_threads() > 1)
    except psutil.NoSuchProcess:
        return False
    except UNREADABLE:
        return True


def send(process: psutil.Process, signal: int) -> None:
    """Raises PermissionError if it is not ours to signal. psutil checks that the PID has not been reused."""
    if not _is_in_our_namespace(process.pid):
        raise PermissionError(f"pid {process.pid} of {psutil.PROCFS_PATH} is not in the agent's PID namespace")
    try:
        process.send_signal(signal)
    except psutil.AccessDenied:
        raise PermissionError(f"no permission to signal pid {process.pid}") from None
    except UNREADABLE:
        pass  # gone, or it can no longer be told from another


def _is_in_our_namespace(pid: int) -> bool:
    """Under another --proc-root, the same number may mean a different process to `kill`."""
    if not psutil.LINUX or psutil.PROCFS_PATH == "/proc":
        return True
    theirs = _start_ticks(psutil.PROCFS_PATH, pid)
    return theirs is None or theirs == _start_ticks("/proc", pid)


def _start_ticks(proc_root: str, pid: int) -> bytes | None:
    with suppress(*UNREADABLE):
        return (read(f"{proc_root}/{pid}/stat") or b"").rpartition(b")")[2].split()[19]
    return None
