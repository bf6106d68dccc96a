"""Starts what the agent has stopped, once its block has lifted. Nothing else is ever started."""

import threading
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import structlog

from agent.common.errors import UserError
from agent.common.jobs import WHEN_WOKEN, Job
from agent.common.programs import run_program
from agent.common.state_dir import UNDECODABLE, cannot_read, set_aside, write_whole
from agent.formats.starts import StoredStart, decode_starts, encode_starts
from agent.host.entries import Entry
from agent.host.supervisors.registry import SUPERVISORS
from agent.host.supervisors.supervisor import Service
from agent.policy.decide import Step

FILE_NAME = "starts.json"
COMMAND_SECONDS = 60.0
TRIES, RETRY_SECONDS = 12, 5.0

log = structlog.get_logger()


class Starts:
    def __init__(self, state_dir: str, entries: Sequence[Entry]) -> None:
        self._path = Path(state_dir, FILE_NAME) if state_dir else None
        self._commands = {entry.name: entry.start_command for entry in entries if entry.start_command}
        self._owed = {start.block_id: start for start in self._load()}
        self._blocks = set(self._owed)  # until the first step tells
        self._running: set[str] = set()  # groups
        self._stopping = Counter[str]()  # by block
        self._failures = Counter[str]()  # likewise
        self._lock = threading.Lock()
        self.job = Job("starts", self._start_those_due)

    def owe(self, start: StoredStart) -> None:
        with self._lock:
            self._owed[start.block_id] = start
            self._save()

    @contextmanager
    def owing(self, start: StoredStart) -> Iterator[None]:
        """Around a stop. The debt is saved first, since the agent may not outlive the stop."""
        with self._lock:
            self._stopping[start.block_id] += 1
        self.owe(start)
        try:
            yield
        finally:
            with self._lock:
                self._stopping -= Counter([start.block_id])
            self.job.wake()

    def follow(self, step: Step) -> None:
        """It must see a step before the evictor does, or a block would seem to have ended before it began."""
        self._running = {workload.group for workload in step.snapshot.workloads if not workload.terminating}
        blocks = {block.id for block in step.state.ledger.blocks}
        if blocks != self._blocks:
            self._blocks = blocks
            self.job.wake()

    def settle_at_exit(self, seconds: float) -> None:
        """With no state directory the blocks end with the agent, and nobody else would start these."""
        if self._owed and not self._path:
            self._blocks = set()
            self.job.wait_for_turn(seconds)

    def _start_those_due(self) -> float:
        for start in list(self._owed.values()):
            if start.block_id in self._blocks or self._stopping[start.block_id]:
                continue
            try:
                self._start(start)
            except UserError as error:
                self._failures[start.block_id] += 1
                tries = self._failures[start.block_id]
                if tries in (1, TRIES):
                    message = f"{start.workload} could not be started{' after all' * (tries == TRIES)}: {error}"
                    log.error("start_failed", message=message, name=start.workload)
                if tries < TRIES:
                    continue
            with self._lock:
                del self._owed[start.block_id], self._failures[start.block_id]
                self._save()
        return RETRY_SECONDS if self._failures else WHEN_WOKEN

    def _start(self, start: StoredStart) -> None:
        why_not = self._through_supervisor(start) if start.supervisor else self._by_command(start)
        if why_not:
            log.info("start_skipped", message=f"not starting {start.workload}: {why_not}", name=start.workload)
        else:
            message = f"started {start.workload} through {start.supervisor or 'its startCommand'}"
            log.info("victim_started", message=message, name=start.workload)

    def _by_command(self, start: StoredStart) -> str:
        """Why it was not started, if it was not."""
        if start.group in self._running:
            return "it runs already"
        if start.service not in self._commands:
            raise UserError(f"no config entry named {start.service} has a startCommand any more")
        run_program(self._commands[start.service], COMMAND_SECONDS)
        return ""

    def _through_supervisor(self, start: StoredStart) -> str:
        """Likewise."""
        if not (supervisor := SUPERVISORS.get(start.supervisor)):
            raise UserError(f"this release does not know {start.supervisor}")
        service = Service(supervisor=start.supervisor, name=start.service, user=start.user)
        if not (state := supervisor.state(service)):
            return f"{service.name} has been removed or masked"
        if state.run not in ("", start.run):
            return f"someone else has started {service.name} since"
        if state.setup != start.setup:
            return f"someone has changed {service.name} from {start.setup} to {state.setup}"
        supervisor.start(service)
        return ""

    def _load(self) -> list[StoredStart]:
        if not self._path:
            return []
        try:
            return decode_starts(self._path.read_bytes()) if self._path.exists() else []
        except UNDECODABLE as error:
            message = f"{cannot_read(self._path, error)}, so start what it lists by hand{set_aside(self._path)}"
            log.error("state_unreadable", message=message)
            return []

    def _save(self) -> None:
        if not self._path:
            return
        try:
            write_whole(self._path, encode_starts(list(self._owed.values())))
        except UserError as error:
            log.error("state_unwritable", message=f"{error}; a restart would forget what has to be started")
