"""A real process that frees its memory on SIGUSR1, and takes it again on SIGUSR2. It writes its PID to `--pid-file`."""

import argparse
import mmap
import os
import signal
import time
from pathlib import Path

parser = argparse.ArgumentParser(allow_abbrev=False, add_help=False)
parser.add_argument("--proc")
parser.add_argument("--pid-file", type=Path)
parser.add_argument("--lies", action="store_true")
options = parser.parse_known_args()[0]
held = []


def wake(*_):
    held[:] = held or [mmap.mmap(-1, 48 << 20, flags=mmap.MAP_PRIVATE | mmap.MAP_POPULATE)]


signal.signal(signal.SIGUSR1, lambda *_: options.lies or held.clear())
signal.signal(signal.SIGUSR2, wake)
wake()
options.pid_file.write_text(str(os.getpid()))
os.symlink(f"/proc/{os.getpid()}", f"{options.proc}/{os.getpid()}")
time.sleep(600)
