"""A real process that frees its memory on SIGUSR1, and takes it again on SIGUSR2. It writes its PID to `--pid-file`."""

import argparse
import mmap
import os
import signal
from pathlib import Path

parser = argparse.ArgumentParser(allow_abbrev=False, add_help=False)
parser.add_argument("--proc")
parser.add_argument("--pid-file", type=Path)
parser.add_argument("--lies", action="store_true")
options = parser.parse_known_args()[0]
SIGNALS = {signal.SIGUSR1, signal.SIGUSR2}


def take():
    return mmap.mmap(-1, 48 << 20, flags=mmap.MAP_PRIVATE | mmap.MAP_POPULATE)


# One at a time: a handler could be asked to sleep in the middle of its wake, and would end up awake.
signal.pthread_sigmask(signal.SIG_BLOCK, SIGNALS)
held = take()
options.pid_file.write_text(str(os.getpid()))
os.symlink(f"/proc/{os.getpid()}", f"{options.proc}/{os.getpid()}")
while True:
    if signal.sigwait(SIGNALS) == signal.SIGUSR2:
        held = held or take()
    elif not options.lies:
        held = None
