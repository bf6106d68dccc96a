"""Signals that reach the process that was meant, or nobody."""

from contextlib import suppress

import psutil

from agent.node.processes import UNREADABLE, origin_of


def send(process: psutil.Process, signal: int) -> None:
    """Raises PermissionError if it is not ours to signal. psutil checks that the PID has not been reused."""
    if not _is_in_our_namespace(process):
        raise PermissionError(f"pid {process.pid} of {psutil.PROCFS_PATH} is not in the agent's PID namespace")
    try:
        process.send_signal(signal)
    except psutil.AccessDenied:
        raise PermissionError(f"no permission to signal pid {process.pid}") from None
    except UNREADABLE:
        pass  # gone, or it can no longer be told from another


def why_unsignallable(process: psutil.Process) -> str:
    """Empty if it may be signalled."""
    try:
        send(process, 0)  # signal 0 only asks
    except PermissionError as error:
        return str(error)
    return ""


def _is_in_our_namespace(process: psutil.Process) -> bool:
    """Under another --proc-root, the same number may mean a different process to `kill`."""
    if not psutil.LINUX or psutil.PROCFS_PATH == "/proc":
        return True
    ours = _start(process, "/proc")  # first, or one that exits in between would seem to be in another
    return _start(process, psutil.PROCFS_PATH) in (None, ours)


def _start(process: psutil.Process, proc_root: str) -> float | None:
    with suppress(*UNREADABLE):
        return origin_of(process.pid, proc_root).seconds_after_boot
    return None
