"""Which stops the agents have chosen and begun, and what each agent can know of them."""

import math
from dataclasses import dataclass, field

from tests.simulation.host.machine import SYSTEMD, Run
from tests.simulation.promise import OVERDUE_SECONDS, SAVE_SECONDS

# An agent that is back this soon after a stop began finishes it, even if it is blind for a while.
RESUME_SECONDS = 15
START_TIME_SECONDS = 0.03  # Linux gives a process's start no more exactly


@dataclass
class Eviction:
    """One decision to evict."""

    id: str
    run: Run
    at: float
    trigger: str
    limit: str
    sizes: dict  # what it held under each limit
    grace: float
    agent: object
    is_begun: bool = False
    is_lost: bool = False  # with the state file
    may_be_lost: bool = False  # also where a write had yet to succeed
    is_unblocked: bool = False
    lifted_at: float = 0.0
    counted_at: float = 0.0  # 0 again if that may not have been saved
    was_counted: bool = False
    awaited: dict = field(default_factory=dict)  # by limit, while the agent may be waiting for its memory


class Stops:
    def __init__(self, time, machine):
        self._time, self._machine = time, machine
        self.evictions = []
        self.agent, self.started_at = None, 0.0
        self.tried = set()  # the runs that this agent has decided to stop

    def on_start(self, agent):
        self.agent, self.started_at, self.tried = agent, self._time.now, set()
        for run in self._machine.runs:
            run.is_finishing_owed &= self._time.now - run.asked_at < RESUME_SECONDS

    def on_unsaved(self, since):
        """What the state file has yet to show dies with the agent."""
        since -= SAVE_SECONDS
        for run in self._machine.runs:
            run.is_finishing_owed &= run.asked_at < since
        for eviction in self.evictions:
            eviction.may_be_lost |= eviction.at > since or eviction.lifted_at > since
            eviction.counted_at *= eviction.counted_at < since
            eviction.lifted_at *= eviction.lifted_at < since

    def on_state_lost(self):
        for eviction in self.evictions:
            # The file of owed starts has a copy of a unit's block.
            eviction.is_lost, eviction.may_be_lost = eviction.run.app.parent != SYSTEMD, True
        for run in self._machine.runs:
            run.is_finishing_owed = False

    def by_id(self, eviction_id):
        return next(eviction for eviction in self.evictions if eviction.id == eviction_id)

    def is_stopping(self, run):
        return bool(run.asked_at) and run.asked_by is self.agent

    def is_on_its_way(self, run):
        """Its memory is as good as back, unless another run of its app has shown that a stop may fail."""
        is_alone = not any(other.app is run.app and other is not run for other in self._machine.runs)
        return self.is_stopping(run) and self._time.now - run.asked_at < OVERDUE_SECONDS and is_alone

    def is_in_doubt(self, run):
        """Whether the agent may be stopping it, or be backing off from it, though nothing has reached it."""
        is_unanswered = any(each.run is run and each.agent is not self.agent for each in self.evictions)
        return run in self.tried or is_unanswered

    def blocks_on(self, run, lifted_after=math.inf):
        """The evictions during whose block it may have come back while this agent was there."""
        if run.started_at < self.started_at - START_TIME_SECONDS:
            return []
        earlier = [each for each in self.evictions if each.at <= run.started_at + START_TIME_SECONDS]
        ours = [each for each in earlier if each.run.app is run.app and each.run is not run]
        return [each for each in ours if not (0 < each.lifted_at < lifted_after or each.is_lost)]
