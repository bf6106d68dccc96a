"""Runs in the guest, named argv[2]. Holds argv[1] MiB, and sums all of it again and again.

A client of port argv[3] sends "TARGET_MIB MIB_PER_SECOND" to have it grow or shrink, or nothing. When that is done it
gets the clock, the MiB that have been summed, and the checksum of each whole pass.
"""

import json
import mmap
import random
import socket
import sys
import threading
import time
import zlib

STEP_MIB = 2
NOISE = random.Random(0).randbytes(STEP_MIB << 20)
held, checksums, summed_mib = [], [], 0


def content(index):
    return b"%8d" % index + NOISE[8:]


def checksum_of(mib):
    checksum = 0
    for index in range(mib // STEP_MIB):
        checksum = zlib.crc32(content(index), checksum)
    return checksum


def take(mib):
    held.append(mmap.mmap(-1, mib << 20, flags=mmap.MAP_PRIVATE | mmap.MAP_POPULATE))


def resize(target_mib, mib_per_second):
    started, missing_mib = time.monotonic(), target_mib - (sum(map(len, held)) >> 20)
    if missing_mib < 0:
        del held[target_mib // STEP_MIB :]
    elif not mib_per_second:
        take(missing_mib)
    else:
        for step in range(missing_mib // STEP_MIB):
            time.sleep(max(0, started + step * STEP_MIB / mib_per_second - time.monotonic()))
            take(STEP_MIB)


def sum_for_ever():
    global summed_mib
    while True:
        checksum, index = 0, 0
        while part := held[index : index + 1]:
            checksum, index = zlib.crc32(part[0], checksum), index + 1
            summed_mib += len(part[0]) >> 20
        checksums.append(checksum)


def main():
    for index in range(int(sys.argv[1]) // STEP_MIB):
        take(STEP_MIB)
        held[-1][:] = content(index)
    threading.Thread(target=sum_for_ever, daemon=True).start()
    server = socket.create_server(("", int(sys.argv[3])))
    while True:
        with server.accept()[0] as client:
            if order := client.recv(100).split():
                resize(*map(int, order))
            client.sendall(json.dumps({"at": time.monotonic(), "mib": summed_mib, "checksums": checksums}).encode())


if __name__ == "__main__":
    main()
