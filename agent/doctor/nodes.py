"""What only a user who may read Nodes can check: the kubelet's own threshold, and the label that a hold needs."""

from collections.abc import Iterable, Iterator

from agent.common.quantity import Threshold, format_bytes, parse_bytes, parse_threshold
from agent.declared.pods import labels
from agent.doctor.finding import Finding, Verdict, fail_if
from agent.kube.api import Api, ApiError, path
from agent.kube.hold_pod import TOPOLOGY_KEY

KUBELET_SECONDS = 3.0
Limits = Iterable[tuple[int, int]]  # the size of each limit, and our critical threshold under it, in bytes


def check_node(api: Api, name: str, limits: Limits, may_act: bool) -> Iterator[Finding]:
    try:
        node = api.find(path("v1", "nodes", name=name))
    except ApiError as error:
        yield _unchecked("node", "the Node and its kubelet's threshold", error)
        return
    if not node:
        yield Finding(
            "node", Verdict.FAIL, f"there is no Node {name}", "set --node-name as `kubectl get nodes` shows it"
        )
        return
    if TOPOLOGY_KEY in labels(node):
        yield Finding("node", Verdict.OK, f"it has the label {TOPOLOGY_KEY}, which a hold needs")
    else:
        message = f"it has no label {TOPOLOGY_KEY}, so a hold keeps nothing away"
        yield Finding("node", fail_if(may_act), message, f"kubectl label node NODE {TOPOLOGY_KEY}=NODE")
    try:
        config = api.get(path("v1", "nodes", name=name, subresource="proxy") + "/configz", timeout=KUBELET_SECONDS)
    except ApiError as error:
        yield _unchecked("kubelet", "its eviction threshold", error)
        return
    yield _check_kubelet(config.get("kubeletconfig") or {}, list(limits), may_act)


def _check_kubelet(config: dict[str, dict[str, str]], limits: list[tuple[int, int]], may_act: bool) -> Finding:
    """The kubelet applies memory.available to the host and to the pods' ceiling, as we do."""
    # A soft threshold has a grace period, within which we may still be first.
    for key, verdict in (("evictionHard", fail_if(may_act)), ("evictionSoft", Verdict.WARN)):
        written = (config.get(key) or {}).get("memory.available", "0%")
        if written in ("0%", "100%"):  # the kubelet takes both for "off"
            continue
        theirs = parse_threshold(written) if written.endswith("%") else Threshold(size_bytes=parse_bytes(written))
        for total_bytes, ours in limits:
            if theirs.of(total_bytes) >= ours:
                message = (
                    f"its {key} of {written} comes no later than our Critical at {format_bytes(ours)}, "
                    "and it knows no evictionProtection"
                )
                fix = f"raise --memory-pressure-critical well above {written}, or lower the kubelet's threshold"
                return Finding("kubelet", verdict, message, fix)
    return Finding("kubelet", Verdict.OK, "its memory threshold is below our Critical")


def _unchecked(check: str, what: str, error: ApiError) -> Finding:
    if error.status == 403:
        fix = "run `doctor --cluster` as a user who may get nodes and nodes/proxy"
        return Finding(check, Verdict.SKIPPED, f"no permission to check {what}", fix)
    message = f"could not check {what}: {error.body.get('message') or error}"
    return Finding(check, Verdict.SKIPPED, message, "try again when the API server can reach the node")
