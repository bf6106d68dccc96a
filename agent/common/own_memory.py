"""The agent's own memory: kept small, and kept in place."""

import ctypes
import platform
import resource
import sys

# See mlockall(2). The last locks a page when it is first used, so this takes no more memory than before.
_MCL_CURRENT, _MCL_FUTURE, _MCL_ONFAULT = 1, 2, 4
_M_ARENA_MAX = -8  # see mallopt(3)


def use_one_heap() -> None:
    """glibc gives threads heaps of their own, and each keeps what it once held. Python's threads take turns anyway."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).mallopt(_M_ARENA_MAX, 1)


def pin_own_pages() -> bool:
    """A node that thrashes drops the agent's code, and then it cannot act.

    False where the limit of locked memory cannot be lifted. Under any limit, a later allocation could fail.
    """
    if sys.platform != "linux":
        return False
    try:
        resource.setrlimit(resource.RLIMIT_MEMLOCK, (resource.RLIM_INFINITY, resource.RLIM_INFINITY))
    except (ValueError, OSError):
        return False
    return bool(ctypes.CDLL(None).mlockall(_MCL_CURRENT | _MCL_FUTURE | _MCL_ONFAULT) == 0)
