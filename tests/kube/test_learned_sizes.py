"""Learned sizes under the chart, with the agent's own token. The node has 64 GiB, and Critical begins below 6.4."""

import time

import pytest

from agent.kube.api import MERGE_PATCH, path
from agent.kube.objects import format_time, pod_path
from tests.chart.helm import EVICTION_ON
from tests.chart.release import Release
from tests.rig.node import SIZE
from tests.rig.waiting import until


@pytest.fixture
def release(node):
    with Release(node) as release:
        release.install(EVICTION_ON)
        yield release


def shard_with(release, key):
    listed = release.cluster.api.items(path("v1", "configmaps", release.namespace))
    return next((shard for shard in listed if key in shard.get("data", {})), None)


def roll_out(node, **spec):
    """The new pod is bound and stays Pending, so it holds nothing yet."""
    metadata = {"labels": {"test/pending": "true"}, "annotations": {SIZE: "0"}}
    before = {pod["metadata"]["name"] for pod in node.pods("prod")}
    template = {"metadata": metadata, "spec": spec}
    node.patch(path("apps/v1", "deployments", node.namespace, "prod"), {"spec": {"template": template}})
    until(
        lambda: [
            pod for pod in node.pods("prod") if pod["metadata"]["name"] not in before and "nodeName" in pod["spec"]
        ]
    )


def test_a_rollout_gets_room_from_a_new_agent_and_another_model_does_not(node, release, start_agent):
    node.deployment("prod", 20, annotations={"priority": "critical"})
    batch = node.deployment("batch", 22, annotations={"priority": "batch"})
    first = release.run_agent(start_agent)
    shard = until(lambda: shard_with(release, f"{node.name}_sizes"))
    first.stop()

    where = path("v1", "configmaps", release.namespace, shard["metadata"]["name"])
    node.api.request("PATCH", where, {"data": {node.name: "a damaged history"}}, content_type=MERGE_PATCH)
    second = release.run_agent(start_agent)
    roll_out(node, containers=[{"name": "main", "image": "server", "env": [{"name": "MODEL", "value": "another"}]}])
    second.await_steps()
    assert (second.status()["claims"], node.is_untouched(batch)) == ([], True)

    roll_out(node, containers=[{"name": "main", "image": "server"}])
    assert f"room is needed for {node.namespace}/prod" in until(lambda: second.logs("evicted"))[0]["message"]
    assert [(claim["learned"], claim["expected_bytes"] >> 30) for claim in second.status()["claims"]] == [(True, 20)]
    assert shard_with(release, f"{node.name}_unreadable")


def test_a_container_that_restarts_in_its_pod_claims_its_last_size(node, start_agent):
    prod = node.pod("prod", 20, annotations={"priority": "critical"})
    agent = start_agent(*node.flags, "--eviction-enabled")
    agent.await_workloads(1)
    node.resize(prod, 1)
    agent.await_steps()
    assert not agent.status()["claims"]
    restarted = {"name": "main", "restartCount": 1, "state": {"running": {"startedAt": format_time(time.time())}}}
    node.patch(pod_path(prod, "status"), {"status": {"containerStatuses": [restarted]}})
    until(lambda: [claim["expected_bytes"] >> 30 for claim in agent.status()["claims"]] == [20])
