"""The history, the budget and the records under the chart, with the agent's own token."""

import json

import pytest

from agent.kube.api import MERGE_PATCH, ApiError, path
from agent.kube.history import MAX_SHARD_BYTES
from agent.kube.objects import pod_path
from tests.chart.helm import EVICTION_ON
from tests.chart.release import Release
from tests.rig.command import command, refusal
from tests.rig.stand_ins import agent_pod, own_address
from tests.rig.waiting import until

BATCH = {"annotations": {"priority": "batch"}}


@pytest.fixture
def release(node):
    with Release(node) as release:
        yield release


def history(release, *args):
    where = ("-n", release.namespace, f"--kubeconfig={release.cluster.kubeconfig}")
    return json.loads(command("history", *where, *args, "-o", "json").stdout)["incidents"]


def shards(release):
    listed = release.cluster.api.items(path("v1", "configmaps", release.namespace))
    return [found for found in listed if "-history-" in found["metadata"]["name"]]


def test_the_history_and_the_budget_outlast_the_agents_pod_and_an_upgrade(node, release, start_agent):
    settings = (EVICTION_ON, "--set=metalAgent.maxEvictions=1")
    release.install(*settings)
    node.deployment("prod", 30, annotations={"priority": "critical"})
    node.deployment("batch", 20, **BATCH)
    first = release.run_agent(start_agent)
    first.await_workloads(2)
    node.squeeze(3)
    until(lambda: first.logs("evicted"))
    node.squeeze(40)
    (evicted,) = until(lambda: [incident for incident in history(release) if incident["back_at"]])
    assert (evicted["node"], evicted["name"], evicted["namespace"]) == (node.name, "batch", node.namespace)
    first.kill()

    release.install(*settings, "--set=metalAgent.logLevel=debug")
    release.cluster.kubectl("delete", "pods", "--all", "--force", f"--namespace={release.namespace}")
    assert evicted in history(release, f"--node={node.name}")
    assert history(release, "--node=another") == []
    second = release.run_agent(start_agent)
    second.await_workloads(2)
    node.squeeze(3)
    second.await_skip("rate_limited")
    until(lambda: history(release)[-1]["reasons"] == ["rate_limited"])
    assert evicted in history(release)
    assert not second.logs("evicted")


def test_a_live_block_is_taken_over_beside_its_stored_eviction(node, release, start_agent):
    release.install(EVICTION_ON)
    node.deployment("prod", 30, annotations={"priority": "critical"})
    node.deployment("batch", 20, **BATCH)
    first = release.run_agent(start_agent, "--recovery-period=1h")
    first.await_workloads(2)
    node.squeeze(3)
    until(lambda: history(release))
    first.kill()
    second = release.run_agent(start_agent, "--recovery-period=1h")
    second.await_steps()
    assert [block["name"] for block in second.status()["blocks"]] == ["batch"]
    assert history(release)[0]["ended_at"] is None


def test_an_observing_agent_tells_what_the_kernel_and_the_kubelet_did(node, release, start_agent):
    release.install()
    prod, batch = node.deployment("prod", 30), node.pod("batch", 20)
    agent = release.run_agent(start_agent)
    agent.await_workloads(2)
    node.squeeze(3)
    agent.await_skip("disabled")
    killed = {"terminated": {"reason": "OOMKilled", "exitCode": 137, "finishedAt": "2026-01-01T00:00:00Z"}}
    container = {"name": "main", "image": "server", "imageID": "", "ready": True, "restartCount": 1}
    node.patch(pod_path(prod, "status"), {"status": {"containerStatuses": [container | {"lastState": killed}]}})
    low = {"phase": "Failed", "reason": "Evicted", "message": "The node was low on resource: memory."}
    node.patch(pod_path(batch, "status"), {"status": low})
    until(lambda: history(release) and len(history(release)[0]["kills"]) == 2)
    (incident,) = history(release)
    assert incident["reasons"] == ["disabled"]
    assert {(kill["by"], kill["name"]) for kill in incident["kills"]} == {("kernel", "prod"), ("kubelet", "batch")}


def test_an_agent_cannot_forge_another_nodes_history_and_a_full_config_map_drops_the_oldest(node, release, start_agent):
    def stored(at):
        incident = {"id": "x" * (MAX_SHARD_BYTES // 3), "kind": "held_fire", "at": at, "trigger": "", "limit": "host"}
        return json.dumps({"version": 1, "incidents": [incident]})

    def is_refused(patch):
        try:
            api.request("PATCH", where, patch, content_type=MERGE_PATCH, query={"dryRun": "All"})
        except ApiError as error:
            return "The watchdog may" in str(error)
        return False

    release.install()
    for shard in shards(release):
        where = path("v1", "configmaps", release.namespace, shard["metadata"]["name"])
        node.patch(where, {"data": {"newer": stored(3), "oldest": stored(1), "older": stored(2)}})
    api = release.agent_api()
    until(lambda: is_refused({"data": {"older": "forged"}}), "the policy")
    assert is_refused({"metadata": {"finalizers": ["example.com/stuck"]}})
    assert not is_refused({"data": {node.name: "its own"}})
    node.pod("prod", 30)
    release.run_agent(start_agent)
    node.squeeze(3)
    until(lambda: {"newer", "older", node.name} in [set(shard["data"]) for shard in shards(release)])


def test_a_cluster_with_no_history_says_so(cluster, namespace):
    assert "the chart makes them" in refusal("history", "-n", namespace, f"--kubeconfig={cluster.kubeconfig}")


@pytest.mark.skipif(not own_address(), reason="the pod proxy needs an address that is not loopback")
def test_one_command_fetches_a_nodes_record(cluster, node, start_agent, tmp_path):
    node.pod("prod", 30)
    agent = start_agent(*node.flags, f"--bind-address={own_address()}", f"--record-dir={tmp_path / 'records'}")
    agent_pod(cluster.api, node.namespace, node.name, agent.port)
    node.squeeze(3)

    def replayed():
        record = command("record", "--node", node.name, f"--kubeconfig={cluster.kubeconfig}").stdout
        return command("replay", "-", stdin=record).stdout

    until(lambda: "Critical" in replayed())
