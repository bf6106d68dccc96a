"""Keeps the agent's own pages in memory. A node that thrashes drops its code, and then it cannot act."""

import resource
import sys

# See mlockall(2). The last locks a page when it is first used, so this takes no more memory than before.
_MCL_CURRENT, _MCL_FUTURE, _MCL_ONFAULT = 1, 2, 4


def pin_own_pages() -> bool:
    """False where the limit of locked memory cannot be lifted. Under any limit, a later allocation could fail."""
    if sys.platform != "linux":
        return False
    try:
        resource.setrlimit(resource.RLIMIT_MEMLOCK, (resource.RLIM_INFINITY, resource.RLIM_INFINITY))
    except (ValueError, OSError):
        return False
    import ctypes  # only an agent that may pin pays for it

    return bool(ctypes.CDLL(None).mlockall(_MCL_CURRENT | _MCL_FUTURE | _MCL_ONFAULT) == 0)
