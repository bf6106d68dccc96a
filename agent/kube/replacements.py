"""The pods that wait to take an evicted one's place."""

from agent.kube.api import Api, ApiError, path
from agent.kube.objects import condition, is_terminating, phase, pod_path, selector_text, uid
from agent.policy.pods import Json, controller_reference

# These make a new pod at no cost. A Job would count the loss as a failure.
_RECREATE_FREELY = ("ReplicaSet", "StatefulSet", "ReplicationController")


def pods_of(api: Api, namespace: str, selector: Json, **query: str) -> list[Json]:
    return list(api.items(path("v1", "pods", namespace), labelSelector=selector_text(selector), **query))


def is_waiting(pod: Json) -> bool:
    return not pod["spec"].get("nodeName") and phase(pod) == "Pending" and not is_terminating(pod)


def evict(api: Api, pod: Json, options: Json) -> None:
    names = {key: pod["metadata"][key] for key in ("name", "namespace")}
    body = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": names, "deleteOptions": options}
    api.request("POST", pod_path(pod, "eviction"), body)


def wake(api: Api, namespace: str, selector: Json) -> None:
    """The scheduler does not retry them for five minutes after a hold goes (Kubernetes issue 134393).

    It places a new pod at once, so have the controller make one.
    """
    for pod in pods_of(api, namespace, selector):
        verdict = condition(pod, "PodScheduled").get("message")
        was_held = not verdict or "affinity" in verdict
        if is_waiting(pod) and was_held and (controller_reference(pod) or {}).get("kind") in _RECREATE_FREELY:
            try:
                # The resourceVersion spares a pod that has been bound since. That conflict is raised, and retried.
                version = pod["metadata"]["resourceVersion"]
                evict(api, pod, {"preconditions": {"uid": uid(pod), "resourceVersion": version}})
            except ApiError as error:
                if error.status != 404:
                    raise
