"""The stops that make an earlier eviction hold: of a respawn, and of a victim that an earlier agent left."""

from collections.abc import Iterator
from dataclasses import replace

from agent.policy.attempts import is_interrupted
from agent.policy.blocks import is_respawn
from agent.policy.config import Mode, Policy
from agent.policy.ledger import Ledger
from agent.policy.plan import why_nobody
from agent.policy.ranking import is_evictable
from agent.policy.reasons import Trigger
from agent.policy.snapshot import Snapshot
from agent.policy.workload import Workload


def repeat_stops(ledger: Ledger, snapshot: Snapshot, policy: Policy) -> Iterator[tuple[Workload, Trigger]]:
    """On a host. In a cluster the kubelet finishes a stop, and the hold keeps the victim away."""
    if not (policy.may_act and policy.mode == Mode.HOST and (ledger.attempts or ledger.blocks)):
        return
    attempts = {attempt.victim.key: attempt for attempt in ledger.attempts}
    blocks = ledger.accepted_blocks
    for workload in () if why_nobody(snapshot, policy) else snapshot.workloads:
        if workload.terminating or not is_evictable(workload, policy) or ledger.refusal(workload, snapshot.at):
            continue
        if attempt := attempts.get(workload.key):
            if is_interrupted(attempt, workload, policy):
                yield replace(workload, is_saving=attempt.victim.is_saving), Trigger.RESUME
        elif workload.policy_known and any(is_respawn(workload, block) for block in blocks):
            yield workload, Trigger.RESPAWN
