"""What keeps the agent from its job, and what else an operator should know. No sentence holds a changing figure."""

from agent.policy.config import Policy
from agent.policy.ledger import Ledger
from agent.policy.level import misconfiguration
from agent.policy.reasons import Skip
from agent.policy.selector import is_evictable
from agent.policy.snapshot import HOST, Snapshot


def problems(snapshot: Snapshot, ledger: Ledger, policy: Policy) -> list[str]:
    """Any of these makes the agent unready."""
    memory = snapshot.memory
    found = [memory.failure, snapshot.blind and f"blind: {snapshot.blind}", snapshot.inventory.stale]
    found += [misconfiguration(limit, policy) for limit in memory.limits]
    found += [f"the {limit.name} limit is not watched: {limit.cause}" for limit in memory.unreadable]
    found += unstoppable(snapshot, ledger, policy) if policy.may_act else []
    return [problem for problem in found if problem]


def warnings(snapshot: Snapshot, ledger: Ledger) -> list[str]:
    """What may keep an eviction from working, though it need be no fault: a nightly job matches nothing by day."""
    return [*unmatched_entries(snapshot, ledger), *overdue(ledger)]


def notes(snapshot: Snapshot, ledger: Ledger, policy: Policy) -> list[str]:
    """What an operator should know, though the agent works. The warnings are among them."""
    found = [*snapshot.inventory.notes, *warnings(snapshot, ledger)]
    found += unstoppable(snapshot, ledger, policy) if policy.dry_run else []
    for workload in snapshot.workloads:
        if workload.key in snapshot.stalled:
            found.append(f"{workload.title} ({workload.instance}) stalls at its own memory limit")
        if not workload.size and not workload.terminating and not snapshot.blind:
            found.append(f"the memory of {workload.title} ({workload.instance}) cannot be seen, so it is not evicted")
        if workload.orphaned and not workload.terminating:
            found.append(f"{workload.title} ({workload.instance}) is orphaned: its server has gone, and left it")
    host_bytes = sum(limit.total_bytes for limit in snapshot.memory.limits if limit.name == HOST)
    if snapshot.unexplained_bytes > host_bytes / 5:
        found.append("nothing explains over a fifth of the host's memory; if a GPU holds it, declare device memory")
    return found


def unstoppable(snapshot: Snapshot, ledger: Ledger, policy: Policy) -> list[str]:
    """The workloads that the rules could choose and the agent could not stop."""
    failed = {refusal.key: refusal.detail for refusal in ledger.refusals if refusal.result.skip == Skip.API_ERROR}
    found = []
    for workload in snapshot.workloads:
        why = workload.unstoppable or failed.get(workload.key)
        if why and is_evictable(workload, policy) and not workload.terminating:
            found.append(f"{workload.title} ({workload.instance}) cannot be stopped: {why}")
    return found


def overdue(ledger: Ledger) -> list[str]:
    victims = [attempt.victim for attempt in ledger.attempts if not attempt.in_flight]
    return [f"{victim.title} ({victim.instance}) does not stop, so the choice is made without it" for victim in victims]


def unmatched_entries(snapshot: Snapshot, ledger: Ledger) -> list[str]:
    """Not those that a block keeps from running."""
    blocked = {block.victim.group for block in ledger.blocks}
    return [
        f"no process runs as {entry.name}: that config entry matches nothing"
        for entry in snapshot.inventory.entries
        if not entry.workloads and entry.group not in blocked and not snapshot.blind
    ]
