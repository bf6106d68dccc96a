"""Keeps blocks and eviction history across restarts."""

import json
import os
import threading
from pathlib import Path

import structlog

from agent.formats.codec import encode, validate
from agent.formats.eviction_v1 import EvictionV1
from agent.jobs import WHEN_WOKEN, Job
from agent.policy.decide import Step
from agent.policy.errors import UserError
from agent.policy.eviction import Eviction
from agent.policy.ledger import inherited

FILE_NAME, FORMAT_VERSION = "state.json", 1
# Long enough for a healthy disk, and too short to matter with one that hangs.
FLUSH_SECONDS = 0.01

log = structlog.get_logger()


def read_evictions(folder: str | Path) -> tuple[Eviction, ...]:
    path = Path(folder, FILE_NAME)
    try:
        document = json.loads(path.read_bytes())
        if document["version"] != FORMAT_VERSION:
            raise ValueError(f"format version {document['version']!r} is not known to this release")
        return tuple(validate(EvictionV1, stored).load() for stored in document["evictions"])
    except FileNotFoundError:
        return ()
    except (OSError, ValueError, KeyError, TypeError, RecursionError) as error:
        raise UserError(f"cannot read {path} ({' '.join(str(error).split())[:200]})") from None


class StateFile:
    def __init__(self, folder: str) -> None:
        self._path = Path(folder, FILE_NAME)
        try:
            self._path.parent.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise UserError(f"cannot create the state directory {folder}: {error.strerror}") from None
        self._wanted: tuple[Eviction, ...] = ()
        self._written: tuple[Eviction, ...] = ()
        self._progress = threading.Condition()
        self.job = Job("state file", self._write)

    def load(self, now: float) -> tuple[Eviction, ...]:
        """A file that cannot be read is set aside, never lost, and the watchdog starts without it."""
        try:
            self._wanted = self._written = read_evictions(self._path.parent)
        except UserError as error:
            log.error("state_unreadable", message=f"{error}, so starting without it{self._set_aside(now)}")
        return tuple(inherited(each, now) for each in self._written)

    def follow(self, step: Step) -> None:
        if step.state.ledger.evictions != self._wanted:
            self._wanted = step.state.ledger.evictions
            self.job.wake()

    def flush(self, seconds: float = FLUSH_SECONDS) -> None:
        with self._progress:
            self._progress.wait_for(lambda: self._written == self._wanted or self.job.failures, seconds)

    def _write(self) -> float:
        wanted = self._wanted
        if wanted != self._written:
            document = {"version": FORMAT_VERSION, "evictions": list(map(EvictionV1.of, wanted))}
            partial = self._path.with_suffix(f".{os.getpid()}.tmp")
            try:
                # No fsync: it can take seconds under pressure, and a file that a power cut spoils is survived.
                partial.write_text(encode(document, indent=1))
                partial.replace(self._path)
            except OSError as error:
                raise UserError(f"cannot write {self._path}: {error.strerror}") from None
            with self._progress:
                self._written = wanted
                self._progress.notify_all()
        return WHEN_WOKEN

    def _set_aside(self, now: float) -> str:
        try:
            return f"; it is kept as {self._path.rename(self._path.with_suffix(f'.unreadable-{now:.0f}'))}"
        except OSError:
            return ""
