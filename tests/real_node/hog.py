"""Runs in the guest, named argv[2]. Holds argv[1] MiB, ignores SIGTERM, and grows when a client of port
argv[3] sends "TARGET_MIB MIB_PER_SECOND". A rate of 0 is all at once, which is also how it takes the first part.

While it grows it answers with a line for each step: seconds, its size in MiB, the node's available share of memory.
"""

import mmap
import signal
import socket
import sys
import time

STEP_MIB = 2
held = []


def take(mib):
    held.append(mmap.mmap(-1, mib << 20, flags=mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS | mmap.MAP_POPULATE))


def available_share():
    with open("/proc/meminfo") as meminfo:
        total, _, available = (int(meminfo.readline().split()[1]) for _ in range(3))
    return available / total


def held_mib():
    return sum(map(len, held)) >> 20


def grow(client, target_mib, mib_per_second):
    started, step_mib = time.monotonic(), STEP_MIB if mib_per_second else target_mib - held_mib()
    for step in range(1, (target_mib - held_mib()) // step_mib + 1):
        if mib_per_second:
            time.sleep(max(0, started + step * step_mib / mib_per_second - time.monotonic()))
        take(step_mib)
        client.sendall(f"{time.monotonic() - started} {held_mib()} {available_share()}\n".encode())


signal.signal(signal.SIGTERM, signal.SIG_IGN)
with open("/proc/self/comm", "w") as name:  # for earlyoom's --prefer and --avoid
    name.write(sys.argv[2])
take(int(sys.argv[1]))
server = socket.create_server(("", int(sys.argv[3])))
while True:
    with server.accept()[0] as connection:
        if order := connection.recv(100).split():
            grow(connection, *map(int, order))
