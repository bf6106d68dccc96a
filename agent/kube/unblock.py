"""Lifting a block by hand in a cluster. An agent that finds its hold gone ends the block."""

from collections.abc import Collection

from agent.kube.api import Api, path
from agent.kube.hold_pod import is_hold, record_of
from agent.kube.objects import pod_path, uid
from agent.policy.eviction import Eviction
from agent.policy.pods import HOLD_LABEL, Json


def find_holds(api: Api, namespace: str | None) -> list[tuple[Json, Eviction]]:
    pods = api.items(path("v1", "pods", namespace), labelSelector=f"{HOLD_LABEL}=true")
    return [(pod, record) for pod in pods if is_hold(pod) and (record := record_of(pod))]


def delete_holds(api: Api, namespace: str | None, eviction_ids: Collection[str]) -> bool:
    """Whether there were any. The agent may be renewing one this moment, so ask again until there is none."""
    pods = [pod for pod, record in find_holds(api, namespace) if record.id in eviction_ids]
    for pod in pods:
        api.delete(pod_path(pod), uid(pod))
    return bool(pods)
