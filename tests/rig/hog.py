"""A real process that holds a little real memory. Words that it does not know are only there to be matched."""

import argparse
import contextlib
import mmap
import os
import signal
import time

parser = argparse.ArgumentParser(allow_abbrev=False, add_help=False)
parser.add_argument("--proc")
parser.add_argument("--mib", type=int, default=8)
parser.add_argument("--map")
parser.add_argument("--children", type=int, default=0)
parser.add_argument("--stubborn", action="store_true")
options = parser.parse_known_args()[0]

if options.stubborn:
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
held = b"x" * (options.mib << 20)
if options.map:
    with open(options.map, "rb") as file:
        weights = mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ)
    sum(weights[:: mmap.PAGESIZE])
for _ in range(options.children):
    if not os.fork():
        break
with contextlib.suppress(FileExistsError):
    os.symlink(f"/proc/{os.getpid()}", f"{options.proc}/{os.getpid()}")
time.sleep(600)
