"""Who is stopped, or why nobody is. The first rule that applies is the answer."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

from agent.policy.attempts import is_interrupted
from agent.policy.blocks import is_respawn
from agent.policy.claims import Need, as_if_taken
from agent.policy.config import Mode, Policy
from agent.policy.forecast import seconds_to_stop
from agent.policy.guard import guard
from agent.policy.history import is_budget_spent
from agent.policy.ledger import Attempt, Ledger, Refusal
from agent.policy.level import Pressure, shortfall_bytes, watched_limits
from agent.policy.outcome import Result
from agent.policy.reasons import Skip, Trigger
from agent.policy.snapshot import HOST, Limit, LimitKind, Snapshot, gpu_limit_name
from agent.policy.trigger import Shortage
from agent.policy.usage import exceeds_gpu_limit, held_bytes, may_hold
from agent.policy.workload import Priority, Role, Workload

# Since Linux 6.7 a victim's memory can stay unseen on a per-CPU list: 537 of 600 MiB did, and drained at 25 MiB/s.
PARKED_SECONDS = 120.0
# A GPU's driver may take a process off its list before it has freed that memory.
UNLISTED_SECONDS = 15.0
EXIT_SECONDS = 1.0
SMALL_SHARE = 0.01  # of the limit


@dataclass(frozen=True, slots=True)
class Choice:
    skip: Skip | None = None
    victim: Workload | None = None  # beside a skip, the workload that it spares

    @property
    def can_go(self) -> bool:
        """A dry run chooses exactly as a real one would."""
        return self.victim is not None and self.skip in (None, Skip.DRY_RUN)


def select(shortage: Shortage, ledger: Ledger, snapshot: Snapshot, policy: Policy) -> Choice:
    """The victim that is to relieve one limit."""
    limit = shortage.limit
    if reason := why_nobody(snapshot, policy):
        return Choice(reason)
    if _is_relief_coming(limit, ledger, snapshot, policy):
        return Choice(Skip.IN_PROGRESS)
    running = _running(ledger, snapshot)
    if not running:
        return Choice(Skip.EMPTY)
    # The machine is about to freeze, so the rules that only guard against a needless eviction give way.
    is_last_resort = shortage.trigger == Trigger.LAST_RESORT
    unknown_gpus = [gpu for gpu in snapshot.memory.gpus if gpu.failure and gpu.is_unified and limit.name == HOST]
    reason = guard(limit, snapshot, policy)
    is_about_to_be_explained = any(gpu.is_pending for gpu in unknown_gpus)
    if reason and not (reason == Skip.UNATTRIBUTED and is_last_resort and not is_about_to_be_explained):
        return Choice(reason)
    holders = [workload for workload in running if may_hold(workload, limit.name) and workload.role != Role.DAEMON]
    floor = 0 if is_last_resort else 1
    if sum(bool(workload.size) for workload in holders) <= floor:
        return Choice(Skip.FLOOR)
    eligible = [workload for workload in holders if is_last_resort or has_evictable_runtime(workload, policy)]
    if not eligible:
        return Choice(Skip.RUNTIME_INELIGIBLE)
    unprotected = [workload for workload in eligible if not workload.protected]
    if not unprotected:
        return Choice(Skip.ALL_PROTECTED)

    ranked = sorted(unprotected, key=lambda workload: eviction_order(workload, limit.name))
    # One that looks small may hold most of a GPU that cannot be read.
    helpful = ranked if unknown_gpus else _without_those_too_small(ranked, holders, floor, limit, policy)
    choice = _first_that_can_go(helpful, ledger, snapshot.at, policy)
    if not choice.can_go:
        choice = _first_that_can_go(ranked, ledger, snapshot.at, policy)
    return _unready_replica_instead(choice, ranked, ledger, snapshot.at, policy)


def select_for_claim(short: Sequence[Need], ledger: Ledger, snapshot: Snapshot, policy: Policy) -> Choice:
    """The first victim that is to make room for one claim. Nobody goes unless all that is `short` can be met."""
    ledger = with_foreseen_refusals(ledger, snapshot, policy)
    gone: list[Workload] = []
    first = None
    for need in short:
        while shortfall_bytes(limit := _freed_of(gone, need.limit), policy) > 0:
            shown = as_if_taken(need, snapshot)
            left = tuple(workload for workload in shown.workloads if workload not in gone)
            shown = replace(shown, inventory=replace(shown.inventory, workloads=left))
            budget = replace(policy, max_evictions=policy.max_evictions - len(gone))
            choice = select(Shortage(Trigger.EXPECTED, limit), ledger, shown, budget)
            if not (choice.can_go and choice.victim):
                is_the_real_reason = not first and choice.skip != Skip.ALL_PROTECTED
                return choice if is_the_real_reason or choice.skip == Skip.IN_PROGRESS else Choice(Skip.NOT_ENOUGH)
            first = first or choice
            gone.append(choice.victim)
    return first or Choice()


def _freed_of(gone: Sequence[Workload], limit: Limit) -> Limit:
    freed_bytes = sum(held_bytes(workload, limit.name) for workload in gone)
    return replace(limit, available_bytes=limit.available_bytes + freed_bytes)


def with_foreseen_refusals(ledger: Ledger, snapshot: Snapshot, policy: Policy) -> Ledger:
    """For looking ahead. The agent would try to stop these, be refused and move on."""
    keys = [workload.key for workload in snapshot.workloads if workload.unstoppable and policy.may_act]
    return replace(ledger, refusals=(*ledger.refusals, *(Refusal(key, Result.DENIED, math.inf, 0) for key in keys)))


def select_killed(killed: Workload, ledger: Ledger, snapshot: Snapshot, policy: Policy) -> Choice | None:
    """It was the agent's own choice when the kernel killed it. None once it is on its way out, or may no longer go."""
    now = next((workload for workload in _running(ledger, snapshot) if workload.key == killed.key), None)
    if not now or not is_evictable(now, policy) or now.importance > killed.importance:
        return None
    if reason := why_nobody(snapshot, policy):
        return Choice(reason)
    # Its block waits for room for the size that it had.
    return _first_that_can_go([replace(now, size=killed.size)], ledger, snapshot.at, policy)


def select_over_gpu_limit(limit_name: str, ledger: Ledger, snapshot: Snapshot, policy: Policy) -> Choice | None:
    """The victim among those over their budget on one GPU. None if there is none, or it has the GPU to itself."""
    holders = [workload for workload in _running(ledger, snapshot) if held_bytes(workload, limit_name)]
    holders = [workload for workload in holders if workload.role != Role.DAEMON]
    over = [
        workload for workload in holders if workload.is_gpu_limit_binding and exceeds_gpu_limit(workload, limit_name)
    ]
    if not over or len(holders) < 2:
        return None
    if reason := why_nobody(snapshot, policy):
        return Choice(reason)
    if any(attempt.in_flight for attempt in ledger.attempts):
        return Choice(Skip.IN_PROGRESS)
    choices = []
    for workload in sorted(over, key=lambda workload: eviction_order(workload, limit_name)):
        if not has_evictable_runtime(workload, policy):
            choices.append(Choice(Skip.RUNTIME_INELIGIBLE, workload))
        elif workload.protected:
            choices.append(Choice(Skip.ALL_PROTECTED, workload))
        else:  # it goes for its own excess, so neither its priority nor its request for host memory spares it
            choices.append(_first_that_can_go([workload], ledger, snapshot.at, replace(policy, respect_requests=False)))
    return next((choice for choice in choices if choice.can_go), choices[0])


def why_nobody(snapshot: Snapshot, policy: Policy) -> Skip | None:
    """The rules that hold fire whatever is short."""
    if not (policy.eviction_enabled or policy.dry_run):
        return Skip.DISABLED
    if not watched_limits(snapshot.memory, policy) or snapshot.inventory.stale or snapshot.blind:
        return Skip.STALE_DATA
    return None


def _running(ledger: Ledger, snapshot: Snapshot) -> list[Workload]:
    """The workloads that are not on their way out already."""
    leaving = {attempt.victim.key for attempt in ledger.attempts}
    return [workload for workload in snapshot.workloads if not workload.terminating and workload.key not in leaving]


def eviction_order(workload: Workload, limit_name: str) -> tuple[int, int, bool, int, float, str, str]:
    """Sort key: the first workload is the victim."""
    return (
        workload.priority.rank,
        workload.pod_priority,
        not workload.orphaned,
        -held_bytes(workload, limit_name),
        workload.started_at,
        workload.name,
        workload.key,
    )


def _without_those_too_small(
    ranked: list[Workload], holders: list[Workload], floor: int, limit: Limit, policy: Policy
) -> list[Workload]:
    """Small candidates that would not end the shortage even together would only spend the budget and the time."""

    def is_small(workload: Workload) -> bool:
        return bool(workload.size) and held_bytes(workload, limit.name) < SMALL_SHARE * limit.total_bytes

    small = [workload for workload in ranked if is_small(workload)]
    larger = [workload for workload in ranked if not is_small(workload)]
    # The small ones must not be all that keeps the last large workload above the floor.
    if not small or not larger or sum(bool(workload.size) and not is_small(workload) for workload in holders) <= floor:
        return ranked
    needed_bytes = shortfall_bytes(limit, policy) + limit.fill_bytes_per_second * seconds_to_stop(small[0], policy)
    return larger if sum(held_bytes(workload, limit.name) for workload in small) < needed_bytes else ranked


def _first_that_can_go(ranked: list[Workload], ledger: Ledger, now: float, policy: Policy) -> Choice:
    """When a candidate is spared the choice moves on to the next, as far as it may."""
    spared: list[Choice] = []
    for index, candidate in enumerate(ranked):
        if is_within_request(candidate, policy) or not all(_may_pay_for(candidate, ahead) for ahead in ranked[:index]):
            continue
        if is_budget_spent(ledger, now, policy):
            return Choice(Skip.RATE_LIMITED, candidate)
        if refusal := ledger.refusal(candidate, now):
            spared.append(Choice(refusal.result.skip, candidate))
            if not refusal.result.moves_on:
                return spared[-1]
        elif not candidate.size:
            spared.append(Choice(Skip.STALE_DATA, candidate))
        elif not candidate.policy_known:
            spared.append(Choice(Skip.API_ERROR, candidate))
        else:
            return Choice(Skip.DRY_RUN if policy.dry_run else None, candidate)
    if not spared:
        return Choice(Skip.WITHIN_REQUEST, ranked[0])
    return next((choice for choice in spared if choice.skip == Skip.PDB_BLOCKED), spared[0])


def _may_pay_for(candidate: Workload, spared: Workload) -> bool:
    """Production does not go because a batch job could not. Where none is declared, its PriorityClass marks it."""
    if candidate.priority.rank > max(spared.priority.rank, Priority.NORMAL.rank):
        return False
    return candidate.pod_priority <= spared.pod_priority or (candidate.priority_declared and spared.priority_declared)


def _unready_replica_instead(
    choice: Choice, ranked: list[Workload], ledger: Ledger, now: float, policy: Policy
) -> Choice:
    """In a rolling update the old pod serves and the new one is still loading, so the new one is the smaller loss."""
    victim = choice.victim
    if not (choice.can_go and victim and victim.ready and victim.group):
        return choice
    for replica in ranked:
        if replica.group == victim.group and not replica.ready:
            instead = _first_that_can_go([replica], ledger, now, policy)
            refusal = ledger.refusal(replica, now)
            if instead.can_go or (refusal and not refusal.result.moves_on):
                return instead
    return choice


def _is_relief_coming(limit: Limit, ledger: Ledger, snapshot: Snapshot, policy: Policy) -> bool:
    """Whether memory that is already on its way back will end the shortage."""
    in_flight = [attempt for attempt in ledger.attempts if attempt.in_flight]
    present = {workload.key: workload for workload in snapshot.workloads}
    if any(_holds_up(attempt, present.get(attempt.victim.key), limit) for attempt in in_flight):
        return True
    if any(_has_just_died(attempt, limit, snapshot) for attempt in in_flight):
        return True
    shortfall = shortfall_bytes(limit, policy)
    # A workload whose last run will not die promises nothing by its next, and a supervisor never runs out of those.
    undying = [attempt.victim for attempt in ledger.attempts if not attempt.in_flight]
    stopping = [present[attempt.victim.key] for attempt in in_flight if attempt.victim.key in present]
    coming = [held_bytes(workload, limit.name) for workload in stopping if not any(map(workload.is_same_as, undying))]
    if any(coming) and shortfall <= sum(coming):
        return True
    return 0 < shortfall <= _freed_but_unseen_bytes(limit, ledger, snapshot)


def _holds_up(attempt: Attempt, victim_now: Workload | None, limit: Limit) -> bool:
    """One victim goes at a time, but for the stops that could put off an urgent eviction for long."""
    if attempt.trigger == Trigger.RESPAWN:
        return False  # an eager supervisor never runs out of them
    if limit.is_gpu:
        # Each card is a race of its own. This one may have been unknown when the victim was chosen.
        return may_hold(attempt.victim, limit.name) or bool(victim_now and held_bytes(victim_now, limit.name))
    return not attempt.limit.startswith(LimitKind.GPU)  # a GPU's victim can hang in the driver


def _has_just_died(attempt: Attempt, limit: Limit, snapshot: Snapshot) -> bool:
    """A process shows no size from the start of its exit, before its memory is back and before the next reading."""
    is_recent = snapshot.at - attempt.at < attempt.grace_seconds + EXIT_SECONDS
    may_have_held = may_hold(attempt.victim, limit.name) or not attempt.victim.resident_bytes
    if not (is_recent and attempt.trigger == Trigger.RESPAWN and may_have_held):
        return False
    return any(workload.key == attempt.victim.key and not workload.resident_bytes for workload in snapshot.workloads)


def _freed_but_unseen_bytes(limit: Limit, ledger: Ledger, snapshot: Snapshot) -> int:
    if limit.name == HOST:
        unseen, seconds = snapshot.parked_bytes, PARKED_SECONDS
    else:
        unseen = sum(gpu.unlisted_bytes for gpu in snapshot.memory.gpus if gpu_limit_name(gpu.index) == limit.name)
        seconds = UNLISTED_SECONDS
    recent = [eviction.victim for eviction in ledger.history if snapshot.at - eviction.at < seconds]
    return min(unseen, sum(held_bytes(victim, limit.name) for victim in recent))


def select_repeat_stops(
    pressure: Pressure, ledger: Ledger, snapshot: Snapshot, policy: Policy
) -> list[tuple[Workload, Trigger]]:
    """The processes to stop so that an earlier eviction holds. In a cluster the kubelet and the hold see to that."""
    is_trusted = pressure.known and not snapshot.inventory.stale and not snapshot.blind
    if not (is_trusted and policy.may_act and policy.mode == Mode.HOST and (ledger.attempts or ledger.blocks)):
        return []
    attempts = {attempt.victim.key: attempt for attempt in ledger.attempts}
    blocks = ledger.blocks_in_force
    stops = []
    for workload in snapshot.workloads:
        if workload.terminating or not is_evictable(workload, policy) or ledger.refusal(workload, snapshot.at):
            continue
        if attempt := attempts.get(workload.key):
            if is_interrupted(attempt, workload, policy):
                stops.append((workload, Trigger.RESUME))
        elif workload.policy_known and any(is_respawn(workload, block) for block in blocks):
            stops.append((workload, Trigger.RESPAWN))
    return stops


def is_evictable(workload: Workload, policy: Policy) -> bool:
    """Whether any shortage could make it a victim."""
    if workload.protected or workload.role == Role.DAEMON:
        return False
    return policy.last_resort is not None or has_evictable_runtime(workload, policy)


def has_evictable_runtime(workload: Workload, policy: Policy) -> bool:
    return not workload.runtime or workload.runtime in policy.evictable_runtimes or workload.is_named_model


def is_within_request(workload: Workload, policy: Policy) -> bool:
    return policy.respect_requests and workload.resident_bytes <= workload.request_bytes
