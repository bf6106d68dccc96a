"""The memory that zram's devices take. It is in no line of meminfo, and is charged to no cgroup."""

import glob
import os
from contextlib import suppress

from agent.node.files import ReadError, read


class Zram:
    def __init__(self, proc_root: str, sys_root: str) -> None:
        self._swaps = f"{proc_root}/swaps"
        self._pattern = f"{glob.escape(sys_root)}/block/zram*"
        self._swap_total: int | None = None
        self._is_swap: dict[str, bool] = {}  # by the folder of each device

    def read(self, swap_total: int) -> tuple[int, int]:
        """What all devices take, and what those take that are swap. They are listed again when swap comes or goes."""
        if swap_total != self._swap_total:
            self._swap_total = swap_total
            self._is_swap = {folder: self._holds_swap(folder) for folder in glob.glob(self._pattern)}
        used = {folder: _used_bytes(folder) for folder in self._is_swap}
        return sum(used.values()), sum(size for folder, size in used.items() if self._is_swap[folder])

    def _holds_swap(self, folder: str) -> bool:
        """A device may hold a file system instead, as for /var/log."""
        with suppress(ReadError):
            if swaps := read(self._swaps):
                return b"/%s " % os.fsencode(os.path.basename(folder)) in swaps
        return True


def _used_bytes(folder: str) -> int:
    """The third figure, `mem_used_total`, has the allocator's overhead too. What cannot be read stays unexplained."""
    with suppress(ReadError, IndexError, ValueError):
        return int((read(f"{folder}/mm_stat") or b"").split()[2])
    return 0
