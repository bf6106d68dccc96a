"""Keeps blocks and eviction history across restarts."""

import threading
from dataclasses import replace
from pathlib import Path

import structlog

from agent.common.errors import UserError
from agent.common.jobs import WHEN_WOKEN, Job
from agent.common.state_dir import UNDECODABLE, cannot_read, set_aside, write_whole
from agent.formats.state import decode_state, encode_state
from agent.policy.decide import Step
from agent.policy.handover import inherit
from agent.policy.ledger import Ledger

FILE_NAME = "state.json"
# Long enough for a healthy disk, and too short to matter with one that hangs.
FLUSH_SECONDS = 0.01

log = structlog.get_logger()


def read_ledger(folder: str | Path) -> Ledger:
    path = Path(folder, FILE_NAME)
    try:
        return decode_state(path.read_bytes())
    except FileNotFoundError:
        return Ledger()
    except UNDECODABLE as error:
        raise UserError(cannot_read(path, error)) from None


class StateFile:
    def __init__(self, folder: str) -> None:
        self._path = Path(folder, FILE_NAME)
        try:
            self._path.parent.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise UserError(f"cannot create the state directory {folder}: {error.strerror}") from None
        self._wanted = self._written = Ledger()
        self._progress = threading.Condition()
        self.job = Job("state file", self._write)

    def load(self, now: float) -> Ledger:
        """A file that cannot be read is set aside, never lost, and the watchdog starts without it."""
        try:
            self._wanted = self._written = read_ledger(self._path.parent)
        except UserError as error:
            log.error("state_unreadable", message=f"{error}, so starting without it{set_aside(self._path)}")
        return inherit(self._written, now)

    def follow(self, step: Step) -> None:
        lasting = replace(step.state.ledger, refusals=())  # a new agent tries every victim afresh
        if lasting != self._wanted:
            self._wanted = lasting
            self.job.wake()

    def flush(self, seconds: float = FLUSH_SECONDS) -> None:
        with self._progress:
            self._progress.wait_for(lambda: self._written == self._wanted or self.job.failures, seconds)

    def _write(self) -> float:
        wanted = self._wanted
        if wanted != self._written:
            write_whole(self._path, encode_state(wanted))
            with self._progress:
                self._written = wanted
                self._progress.notify_all()
        return WHEN_WOKEN
