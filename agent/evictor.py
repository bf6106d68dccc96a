"""The one place that acts. It has its own thread, so a slow API server never stops the sampling."""

from collections import deque
from collections.abc import Callable

import structlog

from agent.backend import Backend
from agent.common.errors import UserError
from agent.common.jobs import WHEN_WOKEN, Clock, Job
from agent.policy.attempts import REQUESTED_SECONDS
from agent.policy.config import Policy
from agent.policy.decide import Step
from agent.policy.ledger import Attempt, Block
from agent.policy.outcome import Outcome, Result
from agent.policy.snapshot import Memory
from agent.policy.trigger import is_still_needed

HEAD_START_SECONDS = 0.01

log = structlog.get_logger()


class Evictor:
    def __init__(
        self,
        backend: Backend,
        policy: Policy,
        *,
        memory: Callable[[], Memory],
        before_acting: Callable[[], None],
        on_outcome: Callable[[], None],
        clock: Clock,
    ) -> None:
        self._backend = backend
        self._policy = policy
        self._memory = memory
        self._before_acting = before_acting
        self._on_outcome = on_outcome
        self._clock = clock
        self._step: Step | None = None
        self._requests: deque[tuple[Attempt, Block | None]] = deque()
        self._outcomes: deque[Outcome] = deque()
        self.job = Job("evictor", self._work, stuck_after_seconds=2 * REQUESTED_SECONDS)

    def submit(self, step: Step) -> None:
        self._step = step
        # The rules already ask for nothing in a dry run. This holds even if they are wrong.
        if step.decision.attempts and self._policy.may_act:
            self._requests.extend((attempt, step.state.ledger.block(attempt.id)) for attempt in step.decision.attempts)
            # Python runs one thread at a time, and the reports that follow would hold this one up.
            self.job.wait_for_turn(HEAD_START_SECONDS)

    def outcomes(self) -> tuple[Outcome, ...]:
        return tuple(self._outcomes.popleft() for _ in range(len(self._outcomes)))

    def _work(self) -> float:
        if self._requests:
            self._outcomes.append(self._carry_out(*self._requests.popleft()))
            self._on_outcome()
        return 0.0 if self._requests else WHEN_WOKEN

    def _carry_out(self, attempt: Attempt, block: Block | None) -> Outcome:
        """Every attempt gets an outcome. After an error, only the victim can show how far the request got."""
        try:
            self._before_acting()
            return self._backend.stop(attempt, block, lambda: self._is_still_needed(attempt))
        except Exception as error:
            if not isinstance(error, UserError):
                log.exception("stop_failed", message=f"the request to stop {attempt.victim.title} failed")
            return Outcome(attempt.id, Result.UNKNOWN, str(error) or type(error).__name__)

    def _is_still_needed(self, attempt: Attempt) -> bool:
        step = self._step
        return step is not None and is_still_needed(
            attempt, step.state.ledger, step.snapshot, self._memory(), self._clock(), self._policy
        )
