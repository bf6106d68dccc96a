"""The largest files in /dev/shm, where a victim may have left its memory."""

import heapq
import os
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice

from agent.policy.snapshot import SharedFile

FOLDER = "/dev/shm"
MOST_SEEN, MOST_KEPT, DEPTH = 2000, 5, 3
_BLOCK_BYTES = 512


def largest_shared_files() -> tuple[SharedFile, ...]:
    files = islice(_files(FOLDER, DEPTH), MOST_SEEN)
    return tuple(heapq.nlargest(MOST_KEPT, files, key=lambda file: file.size_bytes))


def _files(folder: str, depth: int) -> Iterator[SharedFile]:
    with suppress(OSError), os.scandir(folder) as entries:
        for entry in entries:
            with suppress(OSError):
                # Blocks, since a sparse file holds only what was written.
                yield SharedFile(entry.path, entry.stat(follow_symlinks=False).st_blocks * _BLOCK_BYTES)
            if depth > 1 and entry.is_dir(follow_symlinks=False):
                yield from _files(entry.path, depth - 1)
