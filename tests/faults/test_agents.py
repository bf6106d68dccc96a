"""An agent is killed at the worst moment, or is not alone."""

import threading

import pytest

from agent.kube.objects import uid
from tests.faults.scene import is_eviction, is_new_hold
from tests.rig.waiting import until


def kill_at(proxy, agent, when, *, arrives):
    """At the first such request, which arrives or is lost. The agent sees no answer."""

    def kill(request, forward):
        agent.kill()
        if arrives:
            forward()
        done.set()

    done = threading.Event()
    proxy.inject(kill, lambda request: when(request) and not done.is_set())
    return done


@pytest.mark.parametrize(
    ("when", "arrives", "has_state", "counted"),
    [
        pytest.param(is_new_hold, False, False, 1, id="before the hold"),
        pytest.param(is_new_hold, True, False, 1, id="between the hold and the eviction"),
        # The hold does not say whether its maker counted the eviction. The state file does.
        pytest.param(is_eviction, True, False, 0, id="before the answer, and its state is lost"),
        pytest.param(is_eviction, True, True, 1, id="before the answer"),
    ],
)
def test_the_next_agent_finishes_an_eviction_and_never_repeats_it(scene, tmp_path, when, arrives, has_state, counted):
    flags = [f"--state-dir={tmp_path / 'state'}"] if has_state else []
    first = scene.start_calm(*flags)
    scene.node.is_stuck = True
    is_saved = (tmp_path / "state" / "state.json").exists if has_state else lambda: True
    killed = kill_at(scene.proxy, first, lambda request: when(request) and until(is_saved), arrives=arrives)
    scene.squeeze()
    until(killed.is_set)
    second = scene.start(*flags)
    scene.await_block()
    second.await_skip("in_progress")
    scene.node.is_stuck = False
    scene.assert_ends_well(second, counted=counted)


def test_a_block_survives_a_kill_while_the_victim_stops_and_another_as_it_lifts(scene, proxy, tmp_path):
    flag = f"--state-dir={tmp_path / 'state'}"
    first = scene.start_calm(flag)
    scene.node.is_stuck = True
    scene.squeeze()
    scene.await_block()
    until(lambda: "stopping" in (tmp_path / "state" / "state.json").read_text())
    assert first.metric("evictions_total") == 1
    first.kill()

    second = scene.start(flag)
    second.await_skip("in_progress")
    killed = kill_at(proxy, second, lambda request: request.method == "DELETE", arrives=False)
    scene.node.is_stuck, scene.node.outsider = False, -10
    until(killed.is_set)
    assert not second.logs("evicted")
    assert scene.node.holds()
    scene.assert_ends_well(scene.start(flag), counted=0)


def test_two_agents_that_choose_the_same_victim_at_once_evict_it_once(scene, proxy):
    both = threading.Barrier(2, timeout=30)

    def together(request, forward):
        both.wait()
        proxy.heal()
        return forward()

    agents = [scene.start_calm(), scene.start_calm()]
    scene.node.is_stuck = True
    proxy.inject(together, is_new_hold)
    scene.squeeze()
    scene.await_block()
    assert sorted(each.status for each in proxy.requests if is_new_hold(each)) == [201, 409]
    for agent in agents:
        until(lambda agent=agent: agent.status()["blocks"])
        agent.await_skip("in_progress")
    scene.node.is_stuck = False
    scene.assert_ends_well(*agents)


def test_three_nodes_agree_on_one_service_and_a_block_concerns_one_node(new_node, start_agent, namespace):
    evicting, strained, calm = nodes = [new_node(pool=namespace) for _ in range(3)]
    apart = {"labelSelector": {"matchLabels": {"app": "chat"}}, "topologyKey": "kubernetes.io/hostname"}
    affinity = {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [apart]}}
    calm.declare_service("chat", priority="low")
    calm.deployment("chat", 8, replicas=3, labels={"inference.llmkube.dev/service": "chat"}, affinity=affinity)
    replicas = {pod["spec"]["nodeName"]: pod for pod in calm.running("chat")}
    evicting.pod("prod", 40, nodeName=evicting.name)
    agents = [start_agent(*node.flags, "--eviction-enabled") for node in nodes]
    calm.await_shown("chat", "Normal")

    strained.squeeze(3)
    evicting.squeeze(3)
    assert evicting.name in calm.await_shown("chat", "Evicted")["message"]
    calm.await_shown(replicas[strained.name], "Critical")
    assert [len(node.holds()) for node in nodes] == [1, 0, 0]

    def is_quiet():
        before = calm.api.get(calm.service_path("chat"))
        for agent in agents:
            agent.await_steps(2)
        return before == calm.api.get(calm.service_path("chat"))

    until(is_quiet, "the agents to stop writing")
    assert calm.shown("chat")["reason"] == "Evicted"
    evicting.outsider = 0
    assert strained.name in calm.await_shown("chat", "Critical")["message"]
    strained.outsider = 0
    calm.await_shown("chat", "Normal")
    running = {uid(pod) for pod in calm.await_running("chat", 3)}
    assert [uid(replicas[node.name]) in running for node in nodes] == [False, True, True]
    assert [agent.metric("evictions_total") for agent in agents] == [1, 0, 0]
    assert not evicting.holds()
