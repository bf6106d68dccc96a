"""The kernel's counters and `cgroup.kill` are fixture files here. `make test-node` has the real ones."""

import pytest

from agent.kube.objects import uid
from tests.rig.kernel import write
from tests.rig.waiting import until

ON = ("--eviction-enabled", "--kernel-backstop")


@pytest.fixture
def pods(node):
    pods = {name: node.deployment(name, 20, annotations={"priority": name}) for name in ("high", "batch")}
    for pod in pods.values():
        count_kills(node, pod, 0, 0)
        write(folder(node, pod) / "cgroup.events", "populated 1\nfrozen 0\n")
        write(folder(node, pod) / "cgroup.kill", "")
    return pods


def folder(node, pod):
    return node.kernel.pod_folder(uid(pod))


def count_kills(node, pod, kills, at_own_limit):
    write(folder(node, pod) / "memory.events", f"max 0\noom {at_own_limit}\noom_kill {kills}\noom_group_kill 0\n")


def test_the_kernels_victim_is_evicted_and_held_at_its_former_size(node, pods, start_agent):
    agent = start_agent(*node.flags, *ON, "--recovery-period=1h")
    agent.await_workloads(2)
    agent.await_steps()
    count_kills(node, pods["batch"], 1, 0)
    node.resize(pods["batch"], 0.001)
    assert "the kernel has killed it" in until(lambda: agent.logs("evicted", name="batch"))[0]["message"]
    assert (len(node.holds()), agent.status()["blocks"][0]["last_size_bytes"]) == (1, 20 << 30)


@pytest.mark.parametrize(("name", "at_own_limit", "flags"), [("batch", 1, ON), ("high", 0, ON), ("batch", 0, ON[:1])])
def test_any_other_kill_evicts_nobody(node, pods, start_agent, name, at_own_limit, flags):
    agent = start_agent(*node.flags, *flags)
    agent.await_workloads(2)
    agent.await_steps()
    count_kills(node, pods[name], 1, at_own_limit)
    agent.await_steps(5)
    assert not agent.logs("evicting")


def test_a_whole_cgroup_that_is_killed_at_its_own_limit_is_left_to_the_kubelet(node, pods, start_agent):
    agent = start_agent(*node.flags, *ON)
    agent.await_workloads(2)
    for kills in (0, 1, 4):  # the kernel counts the hit, and then each process
        agent.await_steps()
        count_kills(node, pods["batch"], kills, 1)
    agent.await_steps(5)
    assert not agent.logs("evicting")


def test_only_the_evicted_pod_is_ended_and_only_once_memory_runs_out(node, pods, start_agent):
    def ended():
        return [name for name, pod in pods.items() if (folder(node, pod) / "cgroup.kill").read_text()]

    node.is_stuck = True
    node.squeeze(5)
    agent = start_agent(*node.flags, *ON)
    until(lambda: agent.logs("evicted"))
    agent.await_steps(5)
    assert ended() == []
    node.squeeze(0.5)
    until(lambda: agent.logs("victim_ended"))
    assert ended() == ["batch"]
    until(lambda: [line["remedy"] for line in agent.logs("remedy_taken")] == ["evict", "end_cgroup"])


def test_a_pod_that_an_earlier_agent_evicted_is_ended_too(node, pods, start_agent):
    node.is_stuck = True
    node.squeeze(5)
    first = start_agent(*node.flags, *ON)
    until(lambda: first.logs("evicted"))
    first.kill()
    node.squeeze(0.5)
    second = start_agent(*node.flags, *ON)
    until(lambda: second.logs("victim_ended", name="batch"))
    assert not second.logs("remedy_taken", remedy="evict")


def test_a_pod_whose_eviction_is_refused_is_never_ended(node, pods, start_agent):
    node.budget("keep", "batch")
    node.squeeze(0.5)
    start_agent(*node.flags, *ON).await_skip("pdb_blocked", 5)
    assert not any((folder(node, pod) / "cgroup.kill").read_text() for pod in pods.values())
