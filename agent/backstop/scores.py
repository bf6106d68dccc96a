"""One process's standing with the OOM killer. A process is given by its key, so a reused PID is never touched."""

import os
from contextlib import suppress

import psutil

from agent.node.files import read
from agent.node.processes import UNREADABLE, origin_of, process_key


def read_score(key: str, name: str) -> int | None:
    """`oom_score` or `oom_score_adj`. None if the process has gone."""
    with suppress(*UNREADABLE):
        score = int(read(_path(key, name)) or b"")
        return score if _is_still(key) else None
    return None


def write_adjustment(key: str, adjustment: int) -> None:
    """Raises OSError if the kernel refuses."""
    with suppress(FileNotFoundError, ProcessLookupError):
        # Opened first: from then on the file is that process's, whoever gets its PID.
        descriptor = os.open(_path(key, "oom_score_adj"), os.O_WRONLY)
        try:
            if _is_still(key):
                os.write(descriptor, b"%d\n" % adjustment)
        finally:
            os.close(descriptor)


def may_adjust(key: str) -> bool:
    path = _path(key, "oom_score_adj")
    return os.access(path, os.W_OK) or not os.path.exists(path)


def _path(key: str, name: str) -> str:
    return f"{psutil.PROCFS_PATH}/{key.partition('@')[0]}/{name}"


def _is_still(key: str) -> bool:
    with suppress(*UNREADABLE):
        pid = int(key.partition("@")[0])
        return process_key(pid, origin_of(pid)) == key
    return False
