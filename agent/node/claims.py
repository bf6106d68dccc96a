"""Keeps each claim open until its workload has reached the size that it declared, or ten minutes have passed."""

from collections.abc import Iterable

from agent.policy.claims import CLAIM_SECONDS
from agent.policy.snapshot import Claim
from agent.policy.workload import Workload


class OpenClaims:
    def __init__(self) -> None:
        self._reached: set[str] = set()  # a workload that shrinks afterwards claims nothing anew

    def of(self, running: Iterable[Workload], coming: Iterable[Claim], now: float) -> tuple[Claim, ...]:
        claims = [*coming, *(Claim(workload, workload.started_at) for workload in running if workload.expects_memory)]
        young = [claim for claim in claims if now - claim.since < CLAIM_SECONDS]
        self._reached = {
            claim.claimant.key for claim in young if claim.claimant.key in self._reached or _is_reached(claim.claimant)
        }
        return tuple(claim for claim in young if claim.claimant.key not in self._reached and _counts(claim.claimant))


def _counts(claimant: Workload) -> bool:
    return claimant.policy_known and not claimant.terminating and not claimant.orphaned


def _is_reached(workload: Workload) -> bool:
    gpu_bytes = [size for _, size in workload.size.gpu_bytes] if workload.size else []
    return (
        workload.resident_bytes >= workload.expected_bytes and min(gpu_bytes, default=0) >= workload.expected_gpu_bytes
    )
