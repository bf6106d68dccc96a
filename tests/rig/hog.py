"""A real process that holds a little real memory. Words that it does not know are only there to be matched."""

import argparse
import contextlib
import mmap
import os
import signal
import subprocess
import sys
import time

parser = argparse.ArgumentParser(allow_abbrev=False, add_help=False)
parser.add_argument("--proc")
parser.add_argument("--mib", type=int, default=8)
parser.add_argument("--mib-in", help="a file with that figure, so that one command line can have several sizes")
parser.add_argument("--map")
parser.add_argument("--children", type=int, default=0)
parser.add_argument("--stubborn", action="store_true")
parser.add_argument("--worker", help="the arguments of a child that has a command line of its own")
parser.add_argument("--foreign", action="store_true", help="another user's, as far as signals go")
options = parser.parse_known_args()[0]

signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell has its background commands ignore it
if options.stubborn:
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
if options.worker:
    subprocess.Popen([sys.executable, "-SI", __file__, *options.worker.split(), f"--proc={options.proc}"])
if options.foreign:
    os.setresuid(65534, 0, 65534)
if options.mib_in:
    with open(options.mib_in) as figure:
        options.mib = int(figure.read())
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
