"""The respawn block: when it lifts, and what counts as a respawn."""

from collections.abc import Collection, Iterable
from dataclasses import replace

from agent.policy.claims import weigh_claims
from agent.policy.config import Mode, Policy, RespawnPolicy
from agent.policy.history import REPEAT_SECONDS, is_repeat
from agent.policy.ledger import Attempt, Block, Ledger, Release
from agent.policy.level import Level, Pressure, critical_bytes, has_lasted, reading, warning_bytes, watched_limits
from agent.policy.mapped import would_push_out
from agent.policy.outcome import Outcome
from agent.policy.reasons import Trigger, Wait
from agent.policy.snapshot import LimitKind, Snapshot, gpu_limit_name
from agent.policy.usage import all_limits, freed_bytes, held_bytes, limits_of, may_hold
from agent.policy.workload import Rest, Role, Workload

# Linux gives a process's start in hundredths of a second, rounded down.
START_TIME_RESOLUTION_SECONDS = 0.02
# A hold whose creation timed out may turn up this much later, and must not be taken for another agent's.
RELEASE_SECONDS = 300.0
# A victim that has not come back is reported after the recovery period, but no sooner than this, and for an hour.
LEAST_RETURN_SECONDS, AWAITED_SECONDS = 5.0, 3600.0
# By then a new agent has heard from each GPU's driver, or lists it as unknown. A GPU that is still missing has gone.
FIRST_ANSWER_SECONDS = 5.0
WAKING_SECONDS = 60.0  # a workload that is woken has its room kept for this long
MOST_OUTGROWN = 16  # a launcher may give each run other arguments


def new_block(attempt: Attempt, ledger: Ledger, snapshot: Snapshot) -> Block:
    victim = attempt.victim
    others = [other for other in snapshot.workloads if other.group == victim.group and other.key != victim.key]
    serving = [other.instance for other in others if other.ready and not other.terminating and not victim.ready]
    # One that rests and is evicted again needs room for what it held before its rest.
    whole = next((block.victim for block in ledger.blocks if block.victim.key == victim.key and victim.rest), victim)
    return Block(
        **replace(attempt, victim=whole).case,
        repeat=is_repeat(ledger, victim, attempt.at),
        enforced_since=attempt.at,
        bystanders=tuple(sorted(other.key for other in others)),
        in_place_of=min(serving, default=""),
    )


def is_respawn(workload: Workload, block: Block) -> bool:
    if workload.key == block.victim.key:
        return workload.rest == Rest.DISTURBED
    return (
        block.may_stop
        and _is_successor(workload, block)
        and workload.started_at >= block.enforced_since - START_TIME_RESOLUTION_SECONDS
        # The config may have changed since, or the new process may have a more important one below it.
        and workload.priority.rank <= block.victim.priority.rank
    )


def is_newcomer(workload: Workload, block: Block) -> bool:
    """Whether a person seems to have started it during the block: with other arguments, or anew at a prompt."""
    command, born_by = workload.command_digest, workload.started_at + START_TIME_RESOLUTION_SECONDS
    is_afresh = block.victim.command_digest not in ("", command) or workload.typed_at > block.at
    has_outgrown = any(command == other and at <= born_by for other, at in block.outgrown)
    return bool(command) and is_afresh and not has_outgrown and _is_later_run(workload, block)


def with_outgrown(block: Block, attempt: Attempt) -> Block:
    """A loop at a prompt looks like a person. Once its command has had to go, its next run is a respawn."""
    if attempt.trigger != Trigger.RESPAWN or not is_newcomer(attempt.victim, block):
        return block
    return replace(block, outgrown=(*block.outgrown, (attempt.victim.command_digest, attempt.at))[-MOST_OUTGROWN:])


def _is_successor(workload: Workload, block: Block) -> bool:
    return _is_later_run(workload, block) and not is_newcomer(workload, block)


def _is_later_run(workload: Workload, block: Block) -> bool:
    return (
        workload.is_same_as(block.victim)
        and workload.started_at >= block.at - START_TIME_RESOLUTION_SECONDS
        and workload.key not in (block.victim.key, *block.bystanders)
    )


def _is_back(block: Block, snapshot: Snapshot, policy: Policy) -> bool:
    """Whether it was started while no agent was there. It then holds the very room that the block would wait for."""
    successors = [workload for workload in snapshot.workloads if _is_successor(workload, block)]
    return policy.mode == Mode.HOST and any(not is_respawn(workload, block) for workload in successors)


def review_blocks(
    ledger: Ledger,
    undone: Collection[str],
    outcomes: Iterable[Outcome],
    pressure: Pressure,
    snapshot: Snapshot,
    policy: Policy,
) -> tuple[tuple[Block, ...], tuple[Release, ...]]:
    """The blocks that stay, and the releases of those that have ended. `undone` evictions did not take place."""
    now, inventory = snapshot.at, snapshot.inventory
    held = {block.id: block for block in inventory.found.blocks}
    holds = {outcome.attempt_id: outcome.hold for outcome in outcomes} | {
        key: block.hold for key, block in held.items()
    }
    releases = _lasting_releases(ledger, held, snapshot)
    void = {*undone, *inventory.ended}
    staying: list[Block] = []
    ended: list[Block] = []
    for block in ledger.blocks:
        normal_since = _normal_since(block, pressure, snapshot, policy)
        block = replace(block, hold=holds.get(block.id, block.hold), normal_since=normal_since)
        waking = [each.victim for each in ledger.releases if now - each.at < WAKING_SECONDS]
        waking += [each.victim for each in ended]
        if block.id not in void and (wait := _waiting_for(block, waking, ledger, pressure, snapshot, policy)):
            staying.append(replace(block, waiting_for=wait))
        else:
            ended.append(block)
    # A hold with no block was left by an agent that lifted the block and did not get to delete it.
    ended += [block for block in held.values() if not ledger.block(block.id) and block.id not in releases]
    for block in ended:
        # A pod may come back on any node, and a model when it is next asked for.
        is_awaited = policy.mode == Mode.HOST and block.victim.role == Role.WHOLE and block.id not in void
        releases[block.id] = Release(id=block.id, victim=block.victim, at=now, hold=block.hold, is_awaited=is_awaited)
    return tuple(staying), tuple(releases.values())


def _lasting_releases(ledger: Ledger, held: Collection[str], snapshot: Snapshot) -> dict[str, Release]:
    releases = {}
    for release in ledger.releases:
        if release.is_awaited and any(workload.is_same_as(release.victim) for workload in snapshot.workloads):
            release = replace(release, is_awaited=False)
        lifetime = AWAITED_SECONDS if release.is_awaited else RELEASE_SECONDS
        if snapshot.at - release.at < lifetime or release.id in held:
            releases[release.id] = release
    return releases


def not_back(ledger: Ledger, now: float, policy: Policy) -> list[Workload]:
    """The victims that could have come back by now, and have not."""
    patience = max(LEAST_RETURN_SECONDS, policy.recovery_period)
    return [release.victim for release in ledger.releases if release.is_awaited and now - release.at >= patience]


def _is_unknown(block: Block, pressure: Pressure, snapshot: Snapshot, policy: Policy) -> bool:
    listed = {gpu_limit_name(gpu.index) for gpu in snapshot.memory.gpus}
    is_unlisted = policy.watches_gpus and block.limit.startswith(LimitKind.GPU) and block.limit not in listed
    if is_unlisted and snapshot.at - block.enforced_since < FIRST_ANSWER_SECONDS:
        return True
    return not pressure.known or any(may_hold(block.victim, limit.name) for limit in snapshot.memory.unreadable)


def _normal_since(block: Block, pressure: Pressure, snapshot: Snapshot, policy: Policy) -> float | None:
    """A shortage elsewhere, such as in another container, is no reason to keep the victim away."""
    own = reading(replace(snapshot.memory, limits=tuple(limits_of(block.victim, snapshot.memory.limits))), policy)
    if _is_unknown(block, pressure, snapshot, policy) or (own and own[0] > Level.NORMAL):
        return None
    return next(since for since in (block.normal_since, pressure.normal_since, snapshot.at) if since is not None)


def _waiting_for(
    block: Block,
    waking: Iterable[Workload],
    ledger: Ledger,
    pressure: Pressure,
    snapshot: Snapshot,
    policy: Policy,
) -> Wait | None:
    if any(attempt.in_flight and attempt.victim.key == block.victim.key for attempt in ledger.attempts):
        return Wait.VICTIM
    if _is_unknown(block, pressure, snapshot, policy) or snapshot.inventory.stale:
        return Wait.READING
    if not has_lasted(block.normal_since, snapshot.at, policy):
        return Wait.NORMAL
    is_owed_a_wake = any(workload.key == block.victim.key and workload.rest for workload in snapshot.workloads)
    if block.id in snapshot.inventory.unwanted or (_is_back(block, snapshot, policy) and not is_owed_a_wake):
        return None
    if _would_take_claimed_room(block, ledger, snapshot, policy):
        return Wait.EXPECTED
    if policy.respawn_policy == RespawnPolicy.NORMAL and not is_owed_a_wake:
        return None
    # There is room for it, and it would exceed its GPU limit again, and so spend the eviction budget.
    is_recent_repeat = block.repeat and snapshot.at - block.at < REPEAT_SECONDS
    if block.trigger == Trigger.GPU_LIMIT and is_recent_repeat and policy.enforce_gpu_limits:
        return Wait.GPU_LIMIT
    # The eviction itself brought Normal back, so ask what the workload's return would do.
    limits = limits_of(block.victim, watched_limits(snapshot.memory, policy))
    # A claim can evict for a GPU that has no thresholds, and a NUMA node is watched only while someone is bound to it.
    limits += [card for card in all_limits(snapshot.memory) if card.is_gpu and card.name == block.limit]
    limits += limits_of(block.victim, snapshot.memory.unwatched)
    others = {workload.key for workload in snapshot.workloads} - {block.victim.key}
    returning = [block.victim, *(victim for victim in waking if victim.key in others)]
    left = {
        limit: limit.available_bytes - sum(bytes_to_return(victim, limit.name, snapshot) for victim in returning)
        for limit in limits
    }
    # The agent itself wakes a workload, and must not cause a shortage by that.
    if any(available < (critical_bytes(limit, policy) if is_owed_a_wake else 0) for limit, available in left.items()):
        return Wait.ROOM
    if block.trigger == Trigger.STARVED and any(would_push_out(block.victim, limit, snapshot) for limit in limits):
        return Wait.WEIGHTS
    if block.repeat and any(available < warning_bytes(limit, policy) for limit, available in left.items()):
        return Wait.HEADROOM
    return None


def bytes_to_return(victim: Workload, limit_name: str, snapshot: Snapshot) -> int:
    """What its return would take. One that rests has kept a part."""
    stayed = (workload for workload in snapshot.workloads if workload.key == victim.key and not workload.terminating)
    return max(0, held_bytes(victim, limit_name) - sum(held_bytes(workload, limit_name) for workload in stayed))


def _would_take_claimed_room(block: Block, ledger: Ledger, snapshot: Snapshot, policy: Policy) -> bool:
    """That of a more important workload's claim which stands, or for which the victim went."""
    return any(
        freed_bytes(block.victim, limit_name) > max(0, spare_bytes)
        for weighed in weigh_claims(ledger, snapshot, policy)
        if block.victim.importance < weighed.claim.claimant.importance
        if weighed.stands or block.room_for == weighed.claim.claimant.title
        for limit_name, spare_bytes in weighed.spare_bytes.items()
    )
