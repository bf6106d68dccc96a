"""How the files in `--state-dir` are written, and what becomes of one that cannot be read."""

import os
import time
from pathlib import Path

from agent.common.errors import UserError

# What decoding a file of someone else's making can raise.
UNDECODABLE = (OSError, ValueError, KeyError, TypeError, RecursionError)


def write_whole(path: Path, content: str) -> None:
    """A reader sees the old content or the new. There is no fsync, which can take seconds under pressure."""
    partial = path.with_suffix(f".{os.getpid()}.tmp")
    try:
        partial.write_text(content)
        partial.replace(path)
    except OSError as error:
        raise UserError(f"cannot write {path}: {error.strerror}") from None


def cannot_read(path: Path, error: Exception) -> str:
    return f"cannot read {path} ({' '.join(str(error).split())[:200]})"


def aside_of(path: Path) -> Path:
    return path.with_suffix(f".unreadable-{time.time():.0f}")


def set_aside(path: Path) -> str:
    """It is never lost. Returns the end of a sentence that says where it is."""
    try:
        return f"; it is kept as {path.rename(aside_of(path))}"
    except OSError:
        return ""
