"""Who is evicted, or why nobody is. The first rule that applies is the answer."""

from dataclasses import dataclass

from agent.policy.blocks import respawns
from agent.policy.config import Policy
from agent.policy.eviction import Skip
from agent.policy.guard import guard
from agent.policy.ledger import Ledger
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
    running = staying(ledger, snapshot, policy)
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
    if ledger.is_budget_spent(now, policy):
        return Choice(Skip.RATE_LIMITED, candidates[0])
    spared = []
    for candidate in candidates:
        refusal = ledger.refusal(candidate, now)
        if candidate.size and candidate.policy_known and not refusal:
            return Choice(Skip.DRY_RUN if policy.dry_run else None, candidate)
        unreadable = Skip.API_ERROR if candidate.size else Skip.STALE_DATA
        spared.append(Choice(refusal.skip if refusal else unreadable, candidate))
        if refusal and not refusal.moves_on:
            return spared[-1]
    return next((each for each in spared if each.skip == Skip.PDB_BLOCKED), spared[0])


def staying(ledger: Ledger, snapshot: Snapshot, policy: Policy) -> list[Workload]:
    """The workloads that are not on their way out already."""
    leaving = {each.victim.key for each in ledger.evictions}
    leaving |= {each.key for each in stoppable_respawns(ledger, snapshot, policy)}
    return [each for each in snapshot.workloads if not each.terminating and each.key not in leaving]


def stoppable_respawns(ledger: Ledger, snapshot: Snapshot, policy: Policy) -> list[Workload]:
    returned = respawns(ledger.evictions, snapshot, policy) if policy.may_act else []
    return [each for each in returned if not each.protected and has_evictable_runtime(each, policy)]


def has_evictable_runtime(workload: Workload, policy: Policy) -> bool:
    return not workload.runtime or workload.runtime in policy.evictable_runtimes


def is_within_request(workload: Workload, policy: Policy) -> bool:
    return policy.respect_requests and workload.resident_bytes <= workload.request_bytes


def _is_relief_coming(limits: list[Limit], ledger: Ledger, snapshot: Snapshot, policy: Policy) -> bool:
    if any(each.in_flight for each in ledger.evictions):
        return True
    critical = policy.memory_pressure_critical
    shortfall = max(critical.of(limit.total_bytes) - limit.available_bytes for limit in limits)
    # Waiting for every respawn would let an eager supervisor put off the next eviction for ever.
    returned = stoppable_respawns(ledger, snapshot, policy)
    if returned and shortfall <= sum(each.resident_bytes for each in returned):
        return True
    freed = sum(each.victim.resident_bytes for each in ledger.evictions if snapshot.at - each.at < PARKED_SECONDS)
    return all(limit.name == HOST for limit in limits) and 0 < shortfall <= min(freed, snapshot.parked_bytes)
