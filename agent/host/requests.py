"""Requests to a host's agent. The HTTP endpoints only read, so each is a file in a private folder."""

import os
import stat
import tempfile
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from agent.common.errors import UserError
from agent.common.jobs import WHEN_WOKEN, Job
from agent.common.text import digest
from agent.host.room import ROOM_PREFIX, RoomRequest, read_requests, unwritable
from agent.policy.ledger import Ledger

POLL_SECONDS = 0.25


def folder_in(state_dir: str) -> Path:
    return Path(state_dir, "unblock").absolute()


def request_unblock(folder: Path, eviction_id: str) -> None:
    """It names one eviction, so a request that is left behind cannot lift a later block."""
    try:
        with suppress(FileExistsError):
            (folder / digest(eviction_id)).touch(exist_ok=False)
    except OSError as error:
        raise unwritable(folder, error) from None


class Requests:
    """The agent's side. It has a thread of its own, since a disk may hang."""

    def __init__(self, state_dir: str, ledger: Ledger, expects_claims: bool, on_change: Callable[[], None]) -> None:
        self._expects_claims = expects_claims
        self._state_dir = state_dir
        self._ledger = ledger
        self._on_change = on_change
        self._temporary: tempfile.TemporaryDirectory[str] | None = None  # it goes when the agent exits
        self.folder: Path | None = None
        self.ended: tuple[str, ...] = ()
        self.rooms: list[RoomRequest] = []
        self.job = Job("requests", self._read)
        # Before the first step, or that would stop a workload that was unblocked while no agent ran.
        self.job.turn()

    def set_ledger(self, ledger: Ledger) -> None:
        before, self._ledger = self._ledger, ledger
        if (before.blocks, before.history) != (ledger.blocks, ledger.history):
            self.job.wake()

    def _read(self) -> float:
        ledger = self._ledger
        if not (ledger.entries or self._state_dir or self._expects_claims):
            return WHEN_WOKEN
        try:
            self.folder = folder = self._private_folder()
            names = set(os.listdir(folder))
            known = {digest(entry.id): entry.id for entry in ledger.entries}
            for_room = {name for name in names if name.startswith(ROOM_PREFIX)}
            # A request stays as long as its eviction does, in case the agent dies before it has saved its state.
            for name in names - for_room - known.keys():
                (folder / name).unlink()
            rooms = read_requests((folder / name for name in sorted(for_room)), time.time())
        except OSError as error:
            raise UserError(f"`unblock` and `make-room` cannot work: {error}") from None
        self.ended = tuple(eviction_id for name, eviction_id in known.items() if name in names)
        before, self.rooms = self.rooms, rooms
        if rooms != before or any(map(ledger.block, self.ended)):
            self._on_change()
        return POLL_SECONDS if ledger.blocks or self._expects_claims else WHEN_WOKEN

    def _private_folder(self) -> Path:
        if self._state_dir:
            folder = folder_in(self._state_dir)
            folder.mkdir(mode=0o700, exist_ok=True)
            if not _is_private(folder):
                raise UserError(
                    f"`unblock` and `make-room` cannot work: {folder} must be writable by the agent's user alone"
                )
            return folder
        # Something may have cleaned the temporary directory, and anyone may then have taken the name.
        if not (self._temporary and _is_private(Path(self._temporary.name))):
            self._temporary = tempfile.TemporaryDirectory(prefix="llmkube-watchdog-", ignore_cleanup_errors=True)
        return Path(self._temporary.name)


def _is_private(folder: Path) -> bool:
    with suppress(FileNotFoundError):
        facts = folder.lstat()
        return stat.S_ISDIR(facts.st_mode) and facts.st_uid == os.geteuid() and not facts.st_mode & 0o022
    return False
