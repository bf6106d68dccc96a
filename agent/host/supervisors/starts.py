"""Starts what the agent has stopped, once its block has lifted. Nothing else is ever started."""

import threading
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace

import structlog

from agent.common.errors import UserError
from agent.common.jobs import WHEN_WOKEN, Job
from agent.common.programs import run_program
from agent.common.stored_file import StoredFile
from agent.formats.starts import StoredStart, decode_starts, encode_starts
from agent.host.entries import Entry
from agent.host.supervisors.registry import SUPERVISORS
from agent.host.supervisors.supervisor import Service
from agent.policy.decide import Step
from agent.policy.handover import inherit
from agent.policy.ledger import Block, Ledger
from agent.policy.workload import Workload

COMMAND_SECONDS = 60.0
TRIES, RETRY_SECONDS = 12, 5.0

log = structlog.get_logger()


class Starts:
    def __init__(self, state_dir: str, entries: Sequence[Entry], *, is_dry_run: bool) -> None:
        self.file = StoredFile(state_dir, "starts")
        self._is_dry_run = is_dry_run
        self._commands = {entry.name: entry.start_command for entry in entries if entry.start_command}
        earlier = self.file.load(decode_starts, "start what it lists by hand") or []
        self._owed = {start.block_id: start for start in earlier}
        self._blocks: dict[str, Block | None] = dict.fromkeys(self._owed)  # until the first step tells
        self._running: set[str] = set()  # groups
        self._stopping = Counter[str]()  # by block
        self._failures = Counter[str]()  # likewise
        self._lock = threading.Lock()
        self.job = Job("starts", self._start_those_due)

    def with_their_blocks(self, ledger: Ledger, now: float) -> Ledger:
        """An earlier agent's ledger, with a block for each start that it left owed, so that the start waits for room.

        The block may have been lost with the state file, or have lifted when there was room that has since gone.
        """
        lost = tuple(_block_of(start, now) for start in self._owed.values() if not ledger.block(start.block_id))
        return replace(
            ledger,
            blocks=(*ledger.blocks, *inherit(Ledger(blocks=lost), now).blocks),
            releases=tuple(release for release in ledger.releases if release.id not in self._owed),
        )

    def owe(self, start: StoredStart) -> None:
        with self._lock:
            self._owed[start.block_id] = replace(start, block=self._blocks.get(start.block_id))
            self._save()
        self.file.wait_until_visible()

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

    def note_blocks(self, step: Step) -> None:
        """It must see a step before the evictor does, or a block would seem to have ended before it began."""
        self._running = {workload.group for workload in step.snapshot.workloads if not workload.terminating}
        before, self._blocks = self._blocks, {block.id: block for block in step.state.ledger.blocks}
        if before.keys() != self._blocks.keys():
            self.job.wake()

    def settle_at_exit(self, seconds: float) -> None:
        """With no state directory the blocks end with the agent, and nobody else would start these."""
        if self._owed and not self.file.is_kept:
            self._blocks = {}
            self.job.wait_for_turn(seconds)

    def _start_those_due(self) -> float:
        for start in list(self._owed.values()):
            if start.block_id in self._blocks or self._stopping[start.block_id]:
                continue
            if self._is_dry_run:
                message = f"not starting {start.workload}: this is a dry run. The start stays owed"
                log.info("start_skipped", message=message, name=start.workload)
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

    def _save(self) -> None:
        self.file.save(encode_starts(list(self._owed.values())))


def _block_of(start: StoredStart, now: float) -> Block:
    """Earlier releases stored no block. The victim's size is then unknown, and it waits only for Normal."""
    victim = Workload(key=start.block_id, name=start.workload, group=start.group)
    return start.block or Block(id=start.block_id, victim=victim, at=now, enforced_since=now)
