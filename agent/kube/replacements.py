"""The pods that wait to take an evicted one's place."""

from agent.common.types import Json
from agent.declared.pods import controller_reference
from agent.kube.api import Api, ApiError, path
from agent.kube.objects import condition, is_terminating, phase, pod_path, selector_text, uid

# These make a new pod at no cost. A Job would count the loss as a failure.
_RECREATE_FREELY = ("ReplicaSet", "StatefulSet", "ReplicationController")


def waiting(api: Api, namespace: str, selector: Json, **query: str) -> list[Json]:
    """The server leaves out the replicas that have a node, of which there may be thousands."""
    query |= {"labelSelector": selector_text(selector), "fieldSelector": "spec.nodeName="}
    pods = api.items(path("v1", "pods", namespace), **query)
    return [pod for pod in pods if phase(pod) == "Pending" and not is_terminating(pod)]


def evict(api: Api, pod: Json, options: Json) -> None:
    names = {key: pod["metadata"][key] for key in ("name", "namespace")}
    body = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": names, "deleteOptions": options}
    api.request("POST", pod_path(pod, "eviction"), body)


def wake(api: Api, namespace: str, selector: Json) -> None:
    """The scheduler does not retry them for five minutes after a hold goes (Kubernetes issue 134393).

    It places a new pod at once, so have the controller make one.
    """
    for pod in waiting(api, namespace, selector):
        verdict = condition(pod, "PodScheduled").get("message")
        was_held = not verdict or "affinity" in verdict
        if was_held and (controller_reference(pod) or {}).get("kind") in _RECREATE_FREELY:
            try:
                # The resourceVersion spares a pod that has been bound since. That conflict is raised, and retried.
                version = pod["metadata"]["resourceVersion"]
                evict(api, pod, {"preconditions": {"uid": uid(pod), "resourceVersion": version}})
            except ApiError as error:
                if error.status != 404:
                    raise
