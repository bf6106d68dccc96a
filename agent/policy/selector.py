"""Who is evicted, or why nobody is. The first rule that applies is the answer."""

from dataclasses import dataclass

from agent.policy.attempts import is_interrupted
from agent.policy.blocks import is_respawn
from agent.policy.config import Mode, Policy
from agent.policy.guard import guard
from agent.policy.history import is_budget_spent
from agent.policy.ledger import Ledger
from agent.policy.level import Pressure
from agent.policy.reasons import Skip, Trigger
from agent.policy.snapshot import HOST, Limit, Snapshot
from agent.policy.workload import Priority, Workload, eviction_order

# Since Linux 6.7 a victim's memory can stay unseen on a per-CPU list: 537 of 600 MiB did, and drained at 25 MiB/s.
PARKED_SECONDS = 120.0


@dataclass(frozen=True, slots=True)
class Choice:
    skip: Skip | None = None
    victim: Workload | None = None  # beside a skip, the workload that it spares


def select(limits: list[Limit], ledger: Ledger, snapshot: Snapshot, policy: Policy) -> Choice:
    """`limits` are those in trouble."""
    if not (policy.eviction_enabled or policy.dry_run):
        return Choice(Skip.DISABLED)
    if not limits or snapshot.inventory.stale or snapshot.blind:
        return Choice(Skip.STALE_DATA)
    if _is_relief_coming(limits, ledger, snapshot, policy):
        return Choice(Skip.IN_PROGRESS)
    running = _running(ledger, snapshot)
    if not running:
        return Choice(Skip.EMPTY)
    if reason := guard(limits, snapshot, policy):
        return Choice(reason)
    if sum(bool(each.size) for each in running) < 2:
        return Choice(Skip.FLOOR)
    eligible = [each for each in running if has_evictable_runtime(each, policy)]
    if not eligible:
        return Choice(Skip.RUNTIME_INELIGIBLE)
    unprotected = [each for each in eligible if not each.protected]
    if not unprotected:
        return Choice(Skip.ALL_PROTECTED)
    return _first_that_can_go(sorted(unprotected, key=eviction_order), ledger, snapshot.at, policy)


def _first_that_can_go(ranked: list[Workload], ledger: Ledger, now: float, policy: Policy) -> Choice:
    # When a candidate is spared the choice moves on, but production does not pay for a batch job's budget.
    highest = max(ranked[0].priority.rank, Priority.NORMAL.rank)
    candidates = [each for each in ranked if each.priority.rank <= highest and not is_within_request(each, policy)]
    if not candidates:
        return Choice(Skip.WITHIN_REQUEST, ranked[0])
    if is_budget_spent(ledger, now, policy):
        return Choice(Skip.RATE_LIMITED, candidates[0])
    spared = []
    for candidate in candidates:
        refusal = ledger.refusal(candidate, now)
        if candidate.size and candidate.policy_known and not refusal:
            return Choice(Skip.DRY_RUN if policy.dry_run else None, candidate)
        unreadable = Skip.API_ERROR if candidate.size else Skip.STALE_DATA
        spared.append(Choice(refusal.result.skip if refusal else unreadable, candidate))
        if refusal and not refusal.result.moves_on:
            return spared[-1]
    return next((each for each in spared if each.skip == Skip.PDB_BLOCKED), spared[0])


def select_repeat_stops(
    pressure: Pressure, ledger: Ledger, snapshot: Snapshot, policy: Policy
) -> list[tuple[Workload, Trigger]]:
    """The processes to stop so that an earlier eviction holds. In a cluster the kubelet and the hold see to that."""
    is_trusted = pressure.known and not snapshot.inventory.stale and not snapshot.blind
    if not (is_trusted and policy.may_act and policy.mode == Mode.HOST):
        return []
    attempts = {attempt.victim.key: attempt for attempt in ledger.attempts}
    blocks = ledger.blocks_in_force
    stops = []
    for workload in snapshot.workloads:
        is_spared = workload.protected or not has_evictable_runtime(workload, policy)
        if is_spared or workload.terminating or ledger.refusal(workload, snapshot.at):
            continue
        if attempt := attempts.get(workload.key):
            if is_interrupted(attempt, workload, policy):
                stops.append((workload, Trigger.RESUME))
        elif any(is_respawn(workload, block) for block in blocks):
            stops.append((workload, Trigger.RESPAWN))
    return stops


def _running(ledger: Ledger, snapshot: Snapshot) -> list[Workload]:
    """The workloads that are not on their way out already."""
    leaving = {attempt.victim.key for attempt in ledger.attempts}
    return [workload for workload in snapshot.workloads if not workload.terminating and workload.key not in leaving]


def has_evictable_runtime(workload: Workload, policy: Policy) -> bool:
    return not workload.runtime or workload.runtime in policy.evictable_runtimes


def is_within_request(workload: Workload, policy: Policy) -> bool:
    return policy.respect_requests and workload.resident_bytes <= workload.request_bytes


def _is_relief_coming(limits: list[Limit], ledger: Ledger, snapshot: Snapshot, policy: Policy) -> bool:
    in_flight = [attempt for attempt in ledger.attempts if attempt.in_flight]
    if any(attempt.trigger != Trigger.RESPAWN for attempt in in_flight):
        return True
    critical = policy.memory_pressure_critical
    shortfall = max(critical.of(limit.total_bytes) - limit.available_bytes for limit in limits)
    # Waiting for every respawn would let an eager supervisor put off the next eviction for ever.
    keys = {attempt.victim.key for attempt in in_flight}
    if keys and shortfall <= sum(workload.resident_bytes for workload in snapshot.workloads if workload.key in keys):
        return True
    freed = sum(each.victim.resident_bytes for each in ledger.history if snapshot.at - each.at < PARKED_SECONDS)
    return all(limit.name == HOST for limit in limits) and 0 < shortfall <= min(freed, snapshot.parked_bytes)
