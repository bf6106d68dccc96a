"""The last look before a stop is carried out, with the latest step and the latest poll."""

from agent.policy.config import Policy
from agent.policy.ledger import Attempt, Ledger, Stage
from agent.policy.reasons import Trigger
from agent.policy.respawns import is_newcomer, is_respawn
from agent.policy.snapshot import Memory, Snapshot
from agent.policy.triggers import demands, shortages
from agent.policy.usage import may_hold

FRESH_SECONDS = 1.0  # a decision that is younger than this stands


def is_still_needed(
    attempt: Attempt, ledger: Ledger, snapshot: Snapshot, memory: Memory, now: float, policy: Policy
) -> bool:
    entered = ledger.attempt(attempt.id)
    if not entered or entered.stage != Stage.REQUESTED:
        return False  # its deadline has passed
    if attempt.trigger == Trigger.RESPAWN:
        return any(is_respawn(attempt.victim, block) or is_newcomer(attempt.victim, block) for block in ledger.blocks)
    if attempt.trigger in (Trigger.RESUME, Trigger.KERNEL_KILL) or now - attempt.at < FRESH_SECONDS:
        return True
    if any(killed.key == attempt.victim.key for killed in snapshot.killed):
        return True  # that is why memory has recovered
    if any(may_hold(attempt.victim, demand.limit.name) for demand in shortages(memory, policy)):
        return True
    return any(
        demand.is_precaution
        and (demand.trigger, demand.limit.name, demand.room_for) == (attempt.trigger, attempt.limit, attempt.room_for)
        and (not demand.culprit or demand.culprit.key == attempt.victim.key)
        for together in demands(ledger, snapshot, policy)
        for demand in together
    )
