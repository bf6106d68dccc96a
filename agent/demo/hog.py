"""A program that holds as many MiB as each line of its input says. It ends with its input, so it outlives no demo."""

import mmap
import sys

if __name__ == "__main__":
    held: list[mmap.mmap] = []
    for line in sys.stdin:
        del held[int(line) :]
        while len(held) < int(line):
            held.append(mmap.mmap(-1, 2**20, flags=mmap.MAP_PRIVATE))
            held[-1].write(b"x" * 2**20)
        print(flush=True)
