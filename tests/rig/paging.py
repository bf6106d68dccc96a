"""Made-up counters of paging, for a real process in a fixture's /proc."""

import mmap
import re
import threading
import time
from contextlib import contextmanager, suppress
from pathlib import Path

from tests.rig.kernel import write

MIB = 2**20


def show_reclaimed(kernel, mib, counter="pgsteal_file"):
    write(kernel.proc / "vmstat", f"nr_free_pages 1\n{counter} {int(mib * MIB) // mmap.PAGESIZE}\noom_kill 0\n")


def show_pages(kernel, pid, faults, touched_mib, resident_mib):
    folder = kernel.own_folder(pid)
    name, _, rest = Path(f"/proc/{pid}/stat").read_text().rpartition(") ")
    fields = rest.split(" ")
    write(folder / "stat", f"{name}) {' '.join([*fields[:9], str(int(faults)), *fields[10:]])}")
    kib = {"VmPTE": int(touched_mib * 1024) // (mmap.PAGESIZE // 8), "VmRSS": int(resident_mib * 1024)}
    status = Path(f"/proc/{pid}/status").read_text()
    write(folder / "status", re.sub(r"(VmPTE|VmRSS):.*", lambda line: f"{line[1]}:\t{kib[line[1]]} kB", status))


@contextmanager
def starving(kernel, pid, missing_mib):
    """As llama.cpp does on a real kernel: 150 faults a second, for each of which 256 KiB are reclaimed."""
    is_over, start = threading.Event(), time.monotonic()

    def count():
        with suppress(OSError):
            while not is_over.wait(0.05):
                faults = 150 * (time.monotonic() - start)
                show_reclaimed(kernel, faults / 4)
                show_pages(kernel, pid, faults, 100 + missing_mib, 100)

    thread = threading.Thread(target=count, daemon=True)
    thread.start()
    try:
        yield
    finally:
        is_over.set()
        thread.join()
