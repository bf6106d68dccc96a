"""What must hold in every history of a host. It is judged by the model's truth, never by the agent's own rules."""

import signal
from dataclasses import dataclass

from agent.policy.snapshot import HOST
from agent.report.changes import Kind
from agent.report.health import problems
from tests.simulation.host.machine import GPUS, SLICE, Run
from tests.simulation.promise import (
    CRITICAL_SHARE,
    GRACE_SECONDS,
    OVERDUE_SECONDS,
    SAVE_SECONDS,
    WARNING_SHARE,
    Liveness,
    is_spared,
    may_pay_for,
    promise,
    rank,
)

SCAN_SECONDS = 5.1
# The longest chain of waits: a request that a restart left unanswered, a victim that will not die, and then a respawn
# that will not either. Each ends at a tick.
LIVENESS_SECONDS = 15 + 2 * (GRACE_SECONDS + OVERDUE_SECONDS) + 3 * 5
# An agent that is back this soon after a SIGTERM finishes the stop, even if it is blind for a while.
RESUME_SECONDS = 15
# A GPU's reading is good for one poll, and for as long again as a driver may take.
GPU_READING_SECONDS = 0.5 + 1.1


@dataclass
class Choice:
    """One decision to evict."""

    id: str
    run: Run
    at: float
    limit: str
    sizes: dict  # what it held under each limit
    grace: float
    agent: object
    is_signalled: bool = False
    is_forgotten: bool = False  # the state was lost since
    is_unblocked: bool = False
    is_lifted: bool = False
    counted_at: float = 0.0


class Promises:
    def __init__(self, time, machine, settings, note):
        self._time, self._machine, self._settings, self._note = time, machine, settings, note
        self._policy = settings.policy()
        self.choices = []
        self.liveness = Liveness(time, self._is_eviction_due, LIVENESS_SECONDS, note)
        self.on_decision = None
        self._agent, self._started_at, self._blind_at = None, 0.0, 0.0
        self._short_since, self._short_until, self._moved_at = {}, {}, 0.0
        self._tried = set()  # the runs whose stop this agent has asked for

    def on_start(self, agent):
        self._agent, self._started_at, self._tried = agent, self._time.now, set()
        for run in self._machine.runs:
            run.is_finishing_owed &= self._time.now - run.signalled_at < RESUME_SECONDS

    def on_kill(self):
        """What the state file has yet to show dies with the process."""
        self._agent = None
        for run in self._machine.runs:
            run.is_finishing_owed &= self._time.now - run.signalled_at > SAVE_SECONDS
        for choice in self.choices:
            if self._time.now - choice.counted_at < SAVE_SECONDS:
                choice.counted_at = 0.0
                self._note("checked", "unsaved count")

    def on_state_lost(self):
        for choice in self.choices:
            choice.is_forgotten = True
        for run in self._machine.runs:
            run.is_finishing_owed = False

    def on_memory(self):
        self._moved_at = self._time.now
        self._short_until |= dict.fromkeys(self._short_since, self._time.now)
        self._short_since = {name: self._short_since.get(name, self._time.now) for name in self._short_limits()}
        self.liveness.look()

    def on_step(self, step, changes):
        if not step.state.pressure.known:
            self._blind_at = self._time.now
        self._tried |= {self._run_of(attempt.victim) for attempt in step.decision.attempts}
        if attempt := step.decision.eviction:
            self._on_decision(attempt)
        for change in changes:
            if change.kind == Kind.EVICTED:
                self._on_counted(change.eviction_id)
        for block in step.before.ledger.blocks_in_force:
            if not step.state.ledger.block(block.id):
                self._on_lift(next(choice for choice in self.choices if choice.id == block.id))
        if self._policy.may_act:
            self._check_what_is_owed(step)
        if step.decision.attempts:
            self.on_decision()

    def _run_of(self, workload):
        return self._machine.tasks[int(workload.instance.removeprefix("pid "))].run

    def _short_limits(self):
        limits = self._machine.limits().items()
        return {
            name: limit
            for name, limit in limits
            if limit[1] < CRITICAL_SHARE * limit[0] and self._machine.is_known(name)
        }

    def _spent(self):
        return [choice for choice in self.choices if self._time.now - choice.at < self._settings.eviction_window]

    def _on_decision(self, attempt):
        now, run = self._time.now, self._run_of(attempt.victim)
        name = SLICE if attempt.limit == f"cgroup:{SLICE}" else attempt.limit
        was_just_short = name in GPUS and now - self._short_until.get(name, 0) < GPU_READING_SECONDS
        promise(
            name in self._short_limits() or was_just_short, "a victim goes for a limit that is known to be Critical"
        )
        promise(run.held(name) or (name in GPUS and name in run.gpu_gib), "a victim holds memory under that limit")
        counted = [choice for choice in self._spent() if choice.counted_at and not choice.is_forgotten]
        promise(len(counted) < self._settings.max_evictions, "the budget holds")
        for choice in counted:
            # Each card has its own turn, and the host waits for none of them.
            is_ahead = choice.run.held(name) if name in GPUS else choice.run.gib and choice.limit not in GPUS
            is_awaited = now - choice.at < choice.grace + OVERDUE_SECONDS and self._is_within_reach(choice)
            promise(not (is_ahead and is_awaited), "one victim at a time")
        # A GPU's reading may lack the latest change, unless it was that change that made the GPU short.
        is_read = name not in GPUS or self._moved_at <= max(now - GPU_READING_SECONDS, self._short_since.get(name, 0))
        if now > self._machine.changed_at + SCAN_SECONDS and run.is_serving and is_read:
            self._note("checked", "choice on a GPU" if name in GPUS else "choice")
            fault = self._fault_of_choice(run, *self._machine.limits()[name])
            promise(not fault, fault)
        sizes = {limit_name: run.held(limit_name) for limit_name in self._machine.limits() if run.held(limit_name)}
        self.choices.append(Choice(attempt.id, run, now, name, sizes, attempt.grace_seconds, self._agent))
        self.choices[-1].is_lifted = attempt.victim.orphaned  # what a dead server has left gets no block

    def _is_within_reach(self, choice):
        """An agent that takes up a stop, and may not signal what is left, has nothing to wait for."""
        return choice.agent is self._agent or not any(task.is_foreign for task in choice.run.tasks)

    def _fault_of_choice(self, run, total, available, holders):
        if sum(holders.values()) < (total - available) / 2 - 1e-6:
            return "the guard holds"
        if len(holders) < 2:
            return "the last workload stays"
        candidates = [holder for holder in holders if holder.is_serving and not is_spared(holder.app)]
        ahead = [other for other in candidates if (rank(other.app), -holders[other]) < (rank(run.app), -holders[run])]
        if any(other not in self._tried and not self._is_unanswered(other) for other in ahead):
            return "victims go by priority, then by size"
        refused = [other.app for other in ahead if not self._is_unanswered(other) and not self._is_blocked(other)]
        return "" if may_pay_for(run.app, refused) else "production does not pay"

    def _is_unanswered(self, run):
        return any(choice.run is run and choice.agent is not self._agent for choice in self.choices)

    def _is_blocked(self, run):
        """Whether it came back, while this agent was there, during the block of an earlier run."""
        earlier = [
            choice for choice in self.choices if choice.run.app is run.app and choice.at <= run.started_at + 0.03
        ]
        blocks = [choice for choice in earlier if not (choice.is_lifted or choice.is_forgotten)]
        return [choice for choice in blocks if choice.run is not run and run.started_at > self._started_at - 0.03]

    def on_signal(self, task, number):
        now, run = self._time.now, task.run
        promise(self._policy.may_act, "nothing is signalled unless eviction is on")
        promise(run, "only a workload's processes are signalled")
        promise(not is_spared(run.app), "nothing protected or ineligible is stopped, however its entry is written")
        if number == signal.SIGKILL:
            promise(run.signalled_at, "SIGTERM comes first")
            return
        if now == run.signalled_at:
            return  # another process of the same tree
        choice = next((choice for choice in reversed(self.choices) if choice.run is run and self._is_due(choice)), None)
        if choice:
            choice.is_signalled, choice.agent = True, self._agent
            self.liveness.on_eviction()
            self._note("stopped", "victim", run.app.name, task.pid)
        elif run.signalled_at:
            promise(now - run.signalled_at < GRACE_SECONDS + OVERDUE_SECONDS + 1, "only a recent stop is taken up")
            self._note("stopped", "remains", run.app.name, task.pid)
        else:
            promise(self._is_blocked(run), "only what came back during a block is stopped as a respawn")
            self._note("stopped", "respawn", run.app.name, task.pid)
        run.signalled_at, run.is_finishing_owed = now, True

    def _is_due(self, choice):
        """It has just been made, or its agent died before it could ask for the stop."""
        is_left_over = choice.agent is not self._agent and not choice.is_signalled
        return self._time.now - choice.at < (RESUME_SECONDS + 0.1 if is_left_over else 0.1)

    def _on_counted(self, eviction_id):
        choice = next(choice for choice in self.choices if choice.id == eviction_id)
        promise(not choice.counted_at, "no eviction is counted twice")
        choice.counted_at = self._time.now
        if not choice.is_signalled:
            # With no answer to go by, a process that exited by itself meanwhile looks evicted.
            had_no_answer = choice.agent is not self._agent
            promise(had_no_answer and not choice.run.tasks[0].is_alive, "only an eviction that took place is counted")
            self._note("checked", "mistaken count")

    def _on_lift(self, choice):
        choice.is_lifted = True
        if choice.is_unblocked:
            return
        is_long_known = self._machine.is_known(choice.limit) or self._time.now - self._moved_at < GPU_READING_SECONDS
        promise(is_long_known, "no block lifts while its GPU is unknown")
        limits = self._machine.limits()
        shares_the_slice = choice.run.app.in_slice and any(run.is_serving for run in limits[SLICE][2])
        is_settled = self._time.now > self._machine.changed_at + SCAN_SECONDS
        for total, available, _ in [limits[HOST], *[limits[SLICE]] * (shares_the_slice and is_settled)]:
            promise(self._machine.is_readable and available >= WARNING_SHARE * total, "a block lifts only at Normal")

    def _check_what_is_owed(self, step):
        now = self._time.now
        for run in self._machine.runs:
            root = run.tasks[0]
            if not run.is_serving or is_spared(run.app) or now - max(run.started_at, self._blind_at) < 2 * SCAN_SECONDS:
                continue
            if root.is_foreign:
                said = problems(step.snapshot, step.state.ledger, self._policy)
                promise(any(f"pid {root.pid}" in line for line in said), "an agent that cannot stop a victim says so")
            elif run.started_at > self._started_at + 0.03:
                blocks = [choice for choice in self._is_blocked(run) if choice.counted_at and not choice.is_unblocked]
                promise(all(now - choice.counted_at < SCAN_SECONDS for choice in blocks), "a respawn is stopped")

    def _is_eviction_due(self):
        if not (self._agent and self._policy.may_act):
            return False
        if (
            sum(choice.is_signalled or bool(choice.counted_at) for choice in self._spent())
            >= self._settings.max_evictions
        ):
            return False
        for total, available, holders in self._short_limits().values():
            # What a stopped run has left may be known to the agent or not, so it counts only where it holds fire.
            serving = [run for run in holders if run.is_serving and not self._is_blocked(run)]
            rooted = [run for run in holders if run.tasks[0].is_alive]
            if len(serving) < 2 or sum(holders[run] for run in rooted) <= (total - available) / 2 + 1e-6:
                continue
            evictable = [run.app for run in holders if not is_spared(run.app)]
            for run in serving:
                if not is_spared(run.app) and not run.tasks[0].is_foreign and may_pay_for(run.app, evictable):
                    return True
        return False

    def unfinished(self):
        """The processes of a stop that began, which the agent could have killed and has not."""
        tasks = [task for run in self._machine.runs if run.is_finishing_owed for task in run.tasks if task.is_alive]
        return [task for task in tasks if not (task.was_killed or any(other.is_foreign for other in task.run.tasks))]

    def uncounted(self):
        ours = [choice for choice in self.choices if choice.agent is self._agent]
        return [choice for choice in ours if choice.is_signalled and not choice.counted_at]
