"""Runs in a pod. Holds argv[1] MiB, ignores SIGTERM, and grows when a client sends "TARGET_MIB MIB_PER_SECOND".

While it grows it answers with a line for each step: seconds, its size in MiB, the node's available share of memory.
"""

import mmap
import signal
import socket
import sys
import time

STEP_MIB = 2
held = []


def take_step():
    held.append(mmap.mmap(-1, STEP_MIB << 20, flags=mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS | mmap.MAP_POPULATE))


def available_share():
    with open("/proc/meminfo") as meminfo:
        total, _, available = (int(meminfo.readline().split()[1]) for _ in range(3))
    return available / total


def grow(client, target_mib, mib_per_second):
    started = time.monotonic()
    for step in range(1, (target_mib - len(held) * STEP_MIB) // STEP_MIB + 1):
        time.sleep(max(0, started + step * STEP_MIB / mib_per_second - time.monotonic()))
        take_step()
        client.sendall(f"{time.monotonic() - started} {len(held) * STEP_MIB} {available_share()}\n".encode())


signal.signal(signal.SIGTERM, signal.SIG_IGN)
for _ in range(int(sys.argv[1]) // STEP_MIB):
    take_step()
server = socket.create_server(("", 8000))
while True:
    with server.accept()[0] as connection:
        if order := connection.recv(100).split():
            grow(connection, *map(int, order))
