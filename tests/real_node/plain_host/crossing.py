"""Runs in the guest. Takes memory until argv[1] KiB is available, and prints the seconds until process argv[2] exits.

With argv[3], the kernel is made to reclaim all that it can throughout.
"""

import ctypes
import mmap
import os
import select
import sys
import threading
import time
from contextlib import suppress

OVERSHOOT_KIB = 64 << 10


def available_kib():
    with open("/proc/meminfo") as meminfo:
        return int(meminfo.read().partition("MemAvailable:")[2].split()[0])


def reclaim():
    while True:
        with suppress(BlockingIOError), open("/sys/fs/cgroup/memory.reclaim", "wb", buffering=0) as file:
            file.write(b"1G")
        time.sleep(0.1)


threshold_kib, victim = int(sys.argv[1]), os.pidfd_open(int(sys.argv[2]))
assert ctypes.CDLL(None).mlockall(1) == 0, "this program's own faults must not count"
if sys.argv[3:]:
    threading.Thread(target=reclaim, daemon=True).start()
time.sleep(8)
held, above_at = [], None
while (left_kib := available_kib() - threshold_kib) > -OVERSHOOT_KIB and not select.select([victim], [], [], 0)[0]:
    above_at = time.monotonic() if left_kib > 0 else above_at
    held.append(mmap.mmap(-1, 4 << 20, flags=mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS | mmap.MAP_POPULATE))
assert select.select([victim], [], [], 120)[0], "the victim is still there"
print(time.monotonic() - above_at)
