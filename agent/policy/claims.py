"""Room first: what a workload has declared that it will hold, and has not taken yet, counts as taken."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import NamedTuple

from agent.policy.config import Policy
from agent.policy.gpu import Gpu
from agent.policy.ledger import Ledger
from agent.policy.level import shortfall_bytes, watched_limits
from agent.policy.snapshot import Claim, Limit, Memory, Snapshot, gpu_limit_name
from agent.policy.usage import gpu_as_limit, held_bytes
from agent.policy.workload import Size, Workload

CLAIM_SECONDS = 600.0


class Need(NamedTuple):
    """What one claim has yet to take under one limit."""

    claim: Claim
    limit: Limit  # as it will be once this is taken, and what the claims before it need
    untaken_bytes: int


def needs(snapshot: Snapshot, ledger: Ledger, policy: Policy) -> Iterator[Need]:
    """The most important claim's first. One that could never be met takes no room from the others."""
    promised: dict[str, int] = {}
    for claim in sorted(snapshot.inventory.claims, key=_order):
        if is_blocked(claim, ledger):
            continue
        own = []
        for limit, untaken_bytes in _untaken(claim, snapshot.memory, policy):
            available_bytes = limit.available_bytes - promised.get(limit.name, 0) - untaken_bytes
            own.append(Need(claim, replace(limit, available_bytes=available_bytes), untaken_bytes))
        yield from own
        if not any(is_hopeless(need, snapshot.workloads, policy) for need in own):
            promised |= {need.limit.name: promised.get(need.limit.name, 0) + need.untaken_bytes for need in own}


def is_short(need: Need, policy: Policy) -> bool:
    """Whether it would be Critical or, on a GPU with no thresholds, would not fit."""
    return shortfall_bytes(need.limit, policy) > 0


def is_hopeless(need: Need, workloads: Iterable[Workload], policy: Policy) -> bool:
    """Whether it would be short even with every less important workload gone."""
    lesser = (workload for workload in workloads if gives_way(workload, need.claim) and not workload.protected)
    return shortfall_bytes(need.limit, policy) > sum(held_bytes(workload, need.limit.name) for workload in lesser)


def is_blocked(claim: Claim, ledger: Ledger) -> bool:
    """Nobody goes for a workload that is being kept away itself."""
    return any(claim.claimant.is_same_as(block.victim) for block in ledger.blocks)


def gives_way(workload: Workload, claim: Claim) -> bool:
    return workload.importance < claim.claimant.importance


def as_if_taken(need: Need, snapshot: Snapshot) -> Snapshot:
    """What the selector is shown: the claimant at its full size, and protected like all that are no less important."""
    claimant = need.claim.claimant
    size = claimant.size or Size(0)
    if need.limit.is_gpu:
        size = replace(size, gpu_bytes=(*size.gpu_bytes, (int(need.limit.name.partition(":")[2]), need.untaken_bytes)))
    else:
        size = replace(size, resident_bytes=size.resident_bytes + need.untaken_bytes)
    others = (workload for workload in snapshot.workloads if workload.key != claimant.key)
    workloads = tuple(
        workload if gives_way(workload, need.claim) else replace(workload, protected=True)
        for workload in (*others, replace(claimant, size=size))
    )
    return replace(snapshot, inventory=replace(snapshot.inventory, workloads=workloads))


def is_reached(workload: Workload) -> bool:
    gpu_bytes = [size for _, size in workload.size.gpu_bytes] if workload.size else []
    return (
        workload.resident_bytes >= workload.expected_bytes and min(gpu_bytes, default=0) >= workload.expected_gpu_bytes
    )


def gpus_of(claim: Claim, memory: Memory) -> list[Gpu]:
    """Those that it will use. None where there are several to choose from, until it shows on one or names one."""
    size = claim.claimant.size
    indexes = {index for index, _ in size.gpu_bytes} if size and claim.gpu is None else {claim.gpu}
    if indexes:
        return [gpu for gpu in memory.gpus if gpu.index in indexes]
    candidates = [gpu for gpu in memory.gpus if not gpu.is_unified] or list(memory.gpus)
    return candidates if len(candidates) == 1 else []


def _untaken(claim: Claim, memory: Memory, policy: Policy) -> Iterator[tuple[Limit, int]]:
    claimant = claim.claimant
    if not claimant.size:
        return  # it may hold all of it already
    gpus = gpus_of(claim, memory) if claimant.expected_gpu_bytes else []
    on_gpus = {
        gpu: max(0, claimant.expected_gpu_bytes - held_bytes(claimant, gpu_limit_name(gpu.index)))
        for gpu in gpus
        if not gpu.failure
    }
    unified_bytes = sum(untaken for gpu, untaken in on_gpus.items() if gpu.is_unified)
    # Unified memory is part of the host's figure, unless it is declared apart.
    own_bytes = claimant.size.resident_bytes if claimant.expected_gpu_bytes else claimant.resident_bytes
    grown = replace(claimant, size=Size(max(0, claimant.expected_bytes - own_bytes), device_bytes=unified_bytes))
    for limit in watched_limits(memory, policy):
        if not limit.is_gpu and (untaken := held_bytes(grown, limit.name)):
            yield limit, untaken
    for gpu, untaken in on_gpus.items():
        if untaken and (card := gpu_as_limit(gpu)):
            yield card, untaken


def _order(claim: Claim) -> tuple[int, int, float, str]:
    rank, pod_priority = claim.claimant.importance
    return -rank, -pod_priority, claim.since, claim.claimant.key
