"""Who is stopped, or why nobody is. The first rule that applies is the answer."""

from dataclasses import dataclass

from agent.policy.attempts import is_interrupted
from agent.policy.blocks import is_respawn
from agent.policy.config import Mode, Policy
from agent.policy.forecast import seconds_to_stop
from agent.policy.guard import guard
from agent.policy.history import is_budget_spent
from agent.policy.ledger import Ledger
from agent.policy.level import Pressure, shortfall_bytes
from agent.policy.reasons import Skip, Trigger
from agent.policy.snapshot import HOST, Limit, Snapshot
from agent.policy.usage import held_bytes, may_hold
from agent.policy.workload import Priority, Workload

# Since Linux 6.7 a victim's memory can stay unseen on a per-CPU list: 537 of 600 MiB did, and drained at 25 MiB/s.
PARKED_SECONDS = 120.0
SMALL_SHARE = 0.01  # of the limit


@dataclass(frozen=True, slots=True)
class Choice:
    skip: Skip | None = None
    victim: Workload | None = None  # beside a skip, the workload that it spares

    @property
    def can_go(self) -> bool:
        """A dry run chooses exactly as a real one would."""
        return self.victim is not None and self.skip in (None, Skip.DRY_RUN)


def select(limits: list[Limit], ledger: Ledger, snapshot: Snapshot, policy: Policy) -> Choice:
    """The victim of an eviction. `limits` are those under pressure."""
    if not (policy.eviction_enabled or policy.dry_run):
        return Choice(Skip.DISABLED)
    if not limits or snapshot.inventory.stale or snapshot.blind:
        return Choice(Skip.STALE_DATA)
    if any(attempt.in_flight and attempt.trigger != Trigger.RESPAWN for attempt in ledger.attempts):
        return Choice(Skip.IN_PROGRESS)
    # The innermost first: a victim there relieves the limits around it too.
    choices = []
    for limit in sorted(limits, key=lambda limit: limit.total_bytes):
        choices.append(_select_under(limit, ledger, snapshot, policy))
        if choices[-1].can_go:
            return choices[-1]
    return max(choices, key=lambda choice: list(Skip).index(choice.skip or Skip.DISABLED))  # the nearest to a victim


def _select_under(limit: Limit, ledger: Ledger, snapshot: Snapshot, policy: Policy) -> Choice:
    if _is_relief_coming(limit, ledger, snapshot, policy):
        return Choice(Skip.IN_PROGRESS)
    leaving = {attempt.victim.key for attempt in ledger.attempts}
    running = [workload for workload in snapshot.workloads if not workload.terminating and workload.key not in leaving]
    if not running:
        return Choice(Skip.EMPTY)
    if reason := guard(limit, snapshot, policy):
        return Choice(reason)
    holders = [workload for workload in running if may_hold(workload, limit.name)]
    if sum(bool(workload.size) for workload in holders) < 2:
        return Choice(Skip.FLOOR)
    eligible = [workload for workload in holders if has_evictable_runtime(workload, policy)]
    if not eligible:
        return Choice(Skip.RUNTIME_INELIGIBLE)
    unprotected = [workload for workload in eligible if not workload.protected]
    if not unprotected:
        return Choice(Skip.ALL_PROTECTED)

    ranked = sorted(unprotected, key=lambda workload: eviction_order(workload, limit.name))
    choice = _first_that_can_go(_without_those_too_small(ranked, holders, limit, policy), ledger, snapshot.at, policy)
    if not choice.can_go:
        choice = _first_that_can_go(ranked, ledger, snapshot.at, policy)
    return _unready_replica_instead(choice, ranked, ledger, snapshot.at, policy)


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
    ranked: list[Workload], holders: list[Workload], limit: Limit, policy: Policy
) -> list[Workload]:
    """Small candidates that would not end the shortage even together would only spend the budget and the time."""

    def is_small(workload: Workload) -> bool:
        return bool(workload.size) and held_bytes(workload, limit.name) < SMALL_SHARE * limit.total_bytes

    small = [workload for workload in ranked if is_small(workload)]
    larger = [workload for workload in ranked if not is_small(workload)]
    # The small ones must not be all that keeps the last large workload above the floor.
    if not small or not larger or sum(bool(workload.size) and not is_small(workload) for workload in holders) < 2:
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
    shortfall = shortfall_bytes(limit, policy)
    # Only respawns are in flight here. Waiting for every one would let an eager supervisor put off evictions for ever.
    stopping = {attempt.victim.key for attempt in ledger.attempts if attempt.in_flight}
    coming = [held_bytes(workload, limit.name) for workload in snapshot.workloads if workload.key in stopping]
    if any(coming) and shortfall <= sum(coming):
        return True
    recent = [eviction.victim for eviction in ledger.history if snapshot.at - eviction.at < PARKED_SECONDS]
    freed_but_unseen = min(sum(held_bytes(victim, limit.name) for victim in recent), snapshot.parked_bytes)
    return limit.name == HOST and 0 < shortfall <= freed_but_unseen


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
        elif any(is_respawn(workload, block) for block in blocks):
            stops.append((workload, Trigger.RESPAWN))
    return stops


def is_evictable(workload: Workload, policy: Policy) -> bool:
    return not workload.protected and has_evictable_runtime(workload, policy)


def has_evictable_runtime(workload: Workload, policy: Policy) -> bool:
    return not workload.runtime or workload.runtime in policy.evictable_runtimes


def is_within_request(workload: Workload, policy: Policy) -> bool:
    return policy.respect_requests and workload.resident_bytes <= workload.request_bytes
