"""The class and the request, against a real API server."""

import copy
import json
import random

import pytest

from agent.common.quantity import GIB, MIB
from agent.declared.resources import memory_request_bytes, qos_class
from agent.kube.api import ApiError
from tests.capacity.builders import answer, burstable, container, pod

# Each row is one amount in its spellings, from small to large. 0.1m rounds up to 1m.
AMOUNTS = {
    "cpu": [("0", 0), ("1m", "0.1m"), ("500m", 0.5), ("1", 1, "1000m")],
    "memory": [("0", "0Mi"), ("1G", "1e9", 10**9), ("1Gi", "1024Mi"), ("1.5Gi", "1536Mi")],
}


def random_resources(rng, tidy, scale=slice(None)):
    requests, limits = {}, {}
    for name, amounts in AMOUNTS.items():
        low, high = sorted(rng.choices(range(4)[scale], k=2))
        if tidy:
            low = high = max(1, high)
        if rng.random() < 0.6:
            requests[name] = rng.choice(amounts[low])
        if tidy or rng.random() < 0.5:
            limits[name] = rng.choice(amounts[high])
    return {"requests": requests, "limits": limits}


def random_pod(rng, name):
    tidiness, bareness = rng.choice([(1, 0), (0.8, 0), (0, 0.3), (0, 0.9)])

    def one(name, **fields):
        if rng.random() < bareness:
            return container(name, limits=rng.choice([None, {"nvidia.com/gpu": 1}]), **fields)
        return container(name, **random_resources(rng, rng.random() < tidiness), **fields)

    init = [one(f"init{i}", **rng.choice([{}, {"restartPolicy": "Always"}])) for i in range(rng.choice([0, 0, 1, 2]))]
    result = pod(name, *(one(f"app{i}") for i in range(rng.choice([1, 1, 2]))), initContainers=init)
    if rng.random() < 0.35:
        result["spec"]["resources"] = random_resources(rng, rng.random() < 0.4, rng.choice([slice(None), slice(3, 4)]))
    return result


def with_changes(original, changes):
    changed = copy.deepcopy(original)
    spec = changed["spec"]
    holders = {None: spec} | {each["name"]: each for each in spec["containers"] + spec["initContainers"]}
    for change in changes:
        kind, resource = change["field"].split(".")
        value = change["value"] or AMOUNTS[resource][-1][0]
        holders[change["container"]]["resources"].setdefault(kind, {})[resource] = value
    return changed


def test_the_class_is_the_api_servers_and_the_fix_makes_it_guaranteed(create):
    rng = random.Random(1)
    accepted = []
    while len(accepted) < 400:
        written = random_pod(rng, f"p{len(accepted)}")
        try:
            accepted.append((written, create(written, dryRun="All")))
        except ApiError as error:
            if error.status != 422:  # the pod's own resources are less than its containers'
                raise
    items = answer("qos", "-f", "-", stdin=json.dumps([written for written, _ in accepted]))

    classes = [item["qos_class"] for item in items]
    assert min(classes.count(each) for each in ("Guaranteed", "Burstable", "BestEffort")) >= 40
    for item, (written, stored) in zip(items, accepted, strict=True):
        assert item["qos_class"] == stored["status"]["qosClass"], written
        assert item["memory_request_bytes"] == memory_request_bytes(stored), written
        if item["qos_class"] != "Guaranteed":
            fixed = create(with_changes(written, item["changes"]), dryRun="All")
            assert fixed["status"]["qosClass"] == "Guaranteed", (written, item["changes"])


@pytest.mark.parametrize(
    "memory", ["512m", "1n", "1e300", "8Ei", "1.2Gi", "+1e-30", "123456789012345678901234567890123"]
)
def test_any_amount_that_the_api_server_accepts_can_be_read(create, memory):
    stored = create(pod("odd", burstable(memory)), dryRun="All")
    assert qos_class({"spec": stored["spec"]}) == stored["status"]["qosClass"] == "Burstable"
    assert memory_request_bytes(stored) > 0


def test_no_real_field_is_taken_for_a_misspelt_one(cluster):
    schemas = cluster.api.get("/openapi/v3/apis/apps/v1")["components"]["schemas"]
    schemas |= cluster.api.get("/openapi/v3/api/v1")["components"]["schemas"]

    def every_field(schema):
        reference = schema.get("allOf", [schema])[0].get("$ref")
        if reference:
            return every_field(schemas[reference.rpartition("/")[2]])
        if "items" in schema:
            return [every_field(schema["items"])]
        if "properties" in schema:
            return {name: every_field(each) for name, each in schema["properties"].items()}
        return None

    whole = every_field(schemas["io.k8s.api.core.v1.Pod"])
    assert "restartPolicyRules" in whole["spec"]["containers"][0]
    [item] = answer("qos", "-f", "-", stdin=json.dumps(whole | {"kind": "Pod"}))
    assert item["qos_class"] == "BestEffort"


def test_a_request_counts_sidecars_init_containers_and_overhead():
    sidecar, fetch = burstable("1Gi", restartPolicy="Always"), burstable("4Gi")
    overhead = {"memory": "100Mi"}
    assert memory_request_bytes(pod("a", burstable("2Gi"), initContainers=[sidecar, fetch])) == 5 * GIB
    assert memory_request_bytes(pod("a", burstable("2Gi"), initContainers=[fetch, sidecar])) == 4 * GIB
    assert memory_request_bytes(pod("a", burstable("4Gi"), initContainers=[sidecar], overhead=overhead)) == 5220 * MIB


def test_the_status_wins_over_the_spec():
    resized = pod("a", burstable("8Gi"))
    resized["status"] = {"qosClass": "Guaranteed", "containerStatuses": [burstable("2Gi")]}
    assert (qos_class(resized), memory_request_bytes(resized)) == ("Guaranteed", 2 * GIB)
