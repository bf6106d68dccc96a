"""Lifting a block by hand in a cluster. An agent that finds its hold gone ends the block."""

from collections.abc import Collection

from agent.common.types import Json
from agent.declared.pods import HOLD_LABEL
from agent.kube.api import Api, path
from agent.kube.hold_pod import block_of, is_hold
from agent.kube.objects import pod_path, uid
from agent.policy.ledger import Block


def find_holds(api: Api, namespace: str | None) -> list[tuple[Json, Block]]:
    pods = api.items(path("v1", "pods", namespace), labelSelector=f"{HOLD_LABEL}=true")
    return [(pod, block) for pod in pods if is_hold(pod) and (block := block_of(pod))]


def delete_holds(api: Api, namespace: str | None, eviction_ids: Collection[str]) -> bool:
    """Whether there were any. The agent may be renewing one this moment, so ask again until there is none."""
    pods = [pod for pod, block in find_holds(api, namespace) if block.id in eviction_ids]
    for pod in pods:
        api.delete(pod_path(pod), uid(pod))
    return bool(pods)
