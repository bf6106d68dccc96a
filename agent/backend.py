"""What the loop needs of a host or a cluster."""

from collections.abc import Callable
from typing import Protocol

from agent.common.jobs import Job
from agent.policy.decide import Step
from agent.policy.ledger import Attempt, Block
from agent.policy.outcome import Outcome
from agent.policy.snapshot import Inventory


class Backend(Protocol):
    @property
    def jobs(self) -> list[Job]:
        """Its background work."""

    @property
    def has_claims(self) -> bool:
        """Whether a workload may be about to take memory that it has declared."""

    def inventory(self) -> Inventory:
        """The workloads, from what is known already. It never waits on another program."""

    def stop(self, attempt: Attempt, block: Block | None, is_still_needed: Callable[[], bool]) -> Outcome:
        """Checks the victim again, sets its block and stops it. Only the evictor calls this, and it may wait."""

    def follow(self, step: Step) -> None:
        """Takes note of the new state, for its jobs to act on. It never waits."""
