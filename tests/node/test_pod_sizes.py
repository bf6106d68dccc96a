"""Pods whose memory is easy to misread. Sizes are GiB."""

import shutil

import pytest

from agent.kube.objects import uid
from tests.rig.kernel import GIB, LAYOUTS, write
from tests.rig.waiting import until

BATCH = {"priority": "batch"}


def first_victim(agent):
    return until(lambda: agent.logs("evicted"), "an eviction")[0]["name"]


@pytest.mark.parametrize(("layout", "version"), [*((name, 2) for name in LAYOUTS), ("systemd", 1)])
def test_a_pod_is_its_own_pages_and_its_mapped_files_but_not_its_other_cache(new_node, start_agent, layout, version):
    node = new_node(layout=layout, version=version)
    pod = node.pod("model", 1)
    node.take_over()
    node.kernel.pod(uid(pod), anonymous=1, shared=2, locked=4, cache=20, mapped=8)
    assert start_agent(*node.flags).metric("workload_resident_bytes", name="model") == 15 * GIB


def test_shared_memory_counts_though_rss_does_not_show_it(node, start_agent):
    a, _ = node.pod("a", 1), node.pod("b", 10)
    node.take_over()
    node.kernel.pod(uid(a), anonymous=1, shared=45)
    node.kernel.memory(4)
    assert first_victim(start_agent(*node.flags, "--eviction-enabled", "--max-evictions=1")) == "a"


def test_one_model_mapped_three_times_counts_once(node, start_agent):
    pods = [node.pod(name, 1) for name in "abc"]
    node.take_over()
    node.kernel.pod(uid(pods[0]), anonymous=1, cache=12, mapped=12)
    node.kernel.memory(13, MemFree=1, Cached=12, Mapped=12, **{"Active(file)": 12})
    thresholds = ("--memory-pressure-warning=30%", "--memory-pressure-critical=25%")
    agent = start_agent(*node.flags, "--eviction-enabled", *thresholds)
    agent.await_skip("below_guard")
    assert agent.metric("managed_memory_ratio") == pytest.approx(15 / 63)


def test_locked_weights_count_once_on_both_sides_of_the_guard(node, start_agent):
    a, _ = node.pod("a", 1), node.pod("b", 2, annotations=BATCH)
    node.take_over()
    node.kernel.pod(uid(a), anonymous=0, locked=56)
    node.kernel.memory(4, AnonPages=2, MemFree=1, Cached=59, Mapped=56, Unevictable=56, **{"Inactive(file)": 3})
    agent = start_agent(*node.flags, "--dry-run")
    assert until(lambda: agent.logs("eviction_skipped", reason="dry_run"))[0]["name"] == "b"
    assert agent.metric("managed_memory_ratio") == pytest.approx(58 / 60)


def test_the_guard_leaves_hugepages_out(new_node, start_agent):
    node = new_node(total=128)
    node.pod("a", 12), node.pod("b", 8)
    node.take_over()
    node.kernel.memory(2, Hugetlb=96)
    agent = start_agent(*node.flags, "--dry-run")
    agent.await_skip("dry_run")
    assert agent.metric("managed_memory_ratio") == pytest.approx(20 / 30)


def test_the_guard_is_of_the_limit_that_is_critical(new_node, start_agent):
    node = new_node(total=256)
    node.pod("a", 10), node.pod("b", 5.5, annotations=BATCH)
    node.squeeze(200)
    node.kernel.ceiling(16, anonymous=15.5)
    assert first_victim(start_agent(*node.flags, "--eviction-enabled")) == "b"


def test_memory_that_nothing_explains_holds_fire_until_it_is_declared(new_node, start_agent):
    node = new_node(total=122)
    gpu, _ = node.pod("gpu", 1), node.pod("other", 0.8)
    node.take_over()
    node.kernel.memory(2.5, AnonPages=19.5)
    agent = start_agent(*node.flags, "--eviction-enabled")
    agent.await_skip("unattributed")
    assert (agent.metric("memory_unexplained_bytes"), agent.skipped("below_guard")) == (100 * GIB, 0)
    assert "nothing explains" in agent.logs("note")[0]["message"]
    node.cluster.kubectl("-n", node.namespace, "annotate", "pod", "gpu", "watchdog.llmkube.dev/device-memory=100 GiB")
    assert first_victim(agent) == "gpu"
    assert not node.is_untouched(gpu)


def test_thrashing_evicts_only_when_opted_in(node, start_agent):
    a, b = node.pod("a", 1), node.pod("b", 2, annotations=BATCH)
    node.take_over()
    node.kernel.pod(uid(a), anonymous=1, cache=54, mapped=54, stall=45)
    node.kernel.memory(55, MemFree=1, Cached=54, Mapped=54, **{"Active(file)": 54})
    node.kernel.stall(45)
    agent = start_agent(*node.flags, "--eviction-enabled")
    assert "thrashing" in node.await_shown(a, "Warning")["message"]
    agent.await_steps()
    assert node.is_untouched(b)
    assert first_victim(start_agent(*node.flags, "--eviction-enabled", "--evict-on-thrashing")) == "b"


@pytest.mark.parametrize(("version", "managed"), [(2, True), (1, True), (2, False)])
def test_a_pod_that_stalls_at_its_own_limit_is_named_and_its_neighbours_are_spared(
    new_node, start_agent, version, managed
):
    node = new_node(version=version)
    a = node.pod("a", 4, labels=None if managed else {})
    neighbours = node.pod("b", 8, annotations=BATCH), node.pod("c", 6)
    node.take_over()
    node.kernel.pod(uid(a), anonymous=4, limit=4, stall=60)
    node.kernel.stall(45)
    agent = start_agent(*node.flags, "--eviction-enabled", "--evict-on-thrashing")
    agent.await_steps(5)
    assert all(map(node.is_untouched, (a, *neighbours)))
    assert f"{'/a' if managed else 'an unmanaged pod'} stalls at its own limit" in agent.status()["explanation"]
    assert agent.metric("workload_stalled", name="a") == (1 if managed else None)
    assert agent.metric("workload_stalled", name="b") == 0


def test_a_wrong_mount_is_blindness_and_not_a_row_of_zeros(node, start_agent):
    pods = node.pod("a", 30), node.pod("b", 28)
    node.take_over()
    shutil.move(node.kernel.kubepods, node.kernel.proc.parent / "away")
    agent = start_agent(*node.flags, "--eviction-enabled")
    agent.await_skip("stale_data")
    assert "blind" in agent.get("/readyz")[1]
    assert agent.metric("blind") == 1
    for name in ("workload_resident_bytes", "process_rss_bytes", "managed_memory_ratio"):
        assert agent.metric(name) is None
    assert all(map(node.is_untouched, pods))
    shutil.move(node.kernel.proc.parent / "away", node.kernel.kubepods)
    assert first_victim(agent) == "a"


def test_replicas_add_up_in_one_rss_series_that_goes_when_they_go(node, host, start_agent):
    node.service("chat", 1, replicas=2)
    for pod, mib in zip(node.running("chat"), (16, 32), strict=True):
        pid = host.run(f"--mib={mib}").pid
        # A real process, shown as a container would see one of another pod.
        write(node.kernel.proc / str(pid) / "cgroup", f"0::/../../../burstable/pod{uid(pod)}/0123abcd\n")
        for name in ("stat", "statm", "cmdline"):
            (node.kernel.proc / str(pid) / name).symlink_to(f"/proc/{pid}/{name}")
    agent = start_agent(*node.flags)
    assert 48 < agent.metric("process_rss_bytes", name="chat", namespace=node.namespace) / 2**20 < 48 + 40
    assert agent.metric("managed_processes") == 2
    node.cluster.kubectl("-n", node.namespace, "delete", "deployment", "chat", "--wait=false")
    until(lambda: not any("name" in sample.labels for sample in agent.samples()))
