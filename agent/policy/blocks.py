"""The respawn block: when it lifts, and whom it stops on a host."""

from dataclasses import replace

from agent.policy.config import Mode, Policy, RespawnPolicy
from agent.policy.eviction import Eviction, Wait
from agent.policy.guard import charged_bytes
from agent.policy.level import Pressure, has_lasted, watched_limits
from agent.policy.snapshot import Snapshot
from agent.policy.workload import Workload

# Linux gives a process's start in hundredths of a second, rounded down.
START_TIME_RESOLUTION_SECONDS = 0.02


def review(eviction: Eviction, pressure: Pressure, snapshot: Snapshot, policy: Policy) -> Eviction:
    if eviction.id in snapshot.inventory.ended:
        return replace(eviction, waiting_for=None, forgotten=True)
    if not eviction.blocking:
        return eviction
    return replace(eviction, waiting_for=_waiting_for(eviction, pressure, snapshot, policy))


def _waiting_for(eviction: Eviction, pressure: Pressure, snapshot: Snapshot, policy: Policy) -> Wait | None:
    if eviction.in_flight:
        return Wait.VICTIM
    if not pressure.known or snapshot.inventory.stale:
        return Wait.READING
    if not has_lasted(pressure.normal_since, snapshot.at, policy):
        return Wait.NORMAL
    if policy.respawn_policy == RespawnPolicy.NORMAL or eviction.id in snapshot.inventory.unwanted:
        return None
    # The eviction itself brought Normal back, so ask what the workload's return would do.
    left = [
        (limit.available_bytes - charged_bytes(eviction.victim, limit), limit.total_bytes)
        for limit in watched_limits(snapshot.memory, policy)
    ]
    if any(available < 0 for available, _ in left):
        return Wait.ROOM
    if eviction.repeat and any(available < policy.memory_pressure_warning.of(total) for available, total in left):
        return Wait.HEADROOM
    return None


def respawns(evictions: tuple[Eviction, ...], snapshot: Snapshot, policy: Policy) -> list[Workload]:
    """Processes that a supervisor started in place of a blocked victim. In a cluster the hold keeps them away."""
    if policy.mode != Mode.HOST:
        return []
    blocks = [each for each in evictions if each.blocking and each.accepted]
    return [each for each in snapshot.workloads if any(_replaces(each, block) for block in blocks)]


def _replaces(workload: Workload, block: Eviction) -> bool:
    # The victim itself counts, so that an agent restarted during its grace period finishes the job.
    return workload.key == block.victim.key or (
        workload.group == block.victim.group
        and workload.started_at >= block.at - START_TIME_RESOLUTION_SECONDS
        and workload.key not in block.bystanders
    )
