"""The one place that acts. It has its own thread, so a slow API server never stops the sampling."""

from collections import deque
from collections.abc import Callable
from dataclasses import replace

from agent.backend import Backend
from agent.jobs import WHEN_WOKEN, Clock, Job
from agent.policy.config import Policy
from agent.policy.decide import Decision
from agent.policy.eviction import Eviction, Outcome
from agent.policy.snapshot import Memory
from agent.policy.trigger import trouble

# A decision older than this is checked against the latest reading before it is carried out.
FRESH_SECONDS = 1.0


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
        self._backend, self._policy, self._memory, self._clock = backend, policy, memory, clock
        self._before_acting, self._on_outcome = before_acting, on_outcome
        self._requests: deque[tuple[Eviction, bool]] = deque()
        self._outcomes: deque[Outcome] = deque()
        self.job = Job("evictor", self._work)

    def submit(self, decision: Decision) -> None:
        # The rules already ask for nothing in a dry run. This holds even if they are wrong.
        if not self._policy.may_act:
            return
        self._requests.extend((each, True) for each in decision.respawns)
        if decision.eviction:
            self._requests.append((decision.eviction, False))
        if self._requests:
            self.job.wake()

    def outcomes(self) -> tuple[Outcome, ...]:
        return tuple(self._outcomes.popleft() for _ in range(len(self._outcomes)))

    def _work(self) -> float:
        while self._requests:
            eviction, is_respawn = self._requests.popleft()
            outcome = self._carry_out(eviction, is_respawn)
            # A respawn that could not be stopped is asked for again at the next step; waking now would spin.
            self._outcomes.append(replace(outcome, respawn=is_respawn))
            if not is_respawn:
                self._on_outcome()
        return WHEN_WOKEN

    def _carry_out(self, eviction: Eviction, is_respawn: bool) -> Outcome:
        def is_still_needed() -> bool:
            is_fresh = self._clock() - eviction.at < FRESH_SECONDS
            return is_fresh or is_respawn or trouble(self._memory(), self._policy)[0] is not None

        self._before_acting()
        return self._backend.evict(eviction, is_still_needed)
