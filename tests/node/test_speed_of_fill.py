"""Memory that goes between two ticks. The tick here is an hour, so nothing depends on how fast the machine is."""

import time

from agent.kube.objects import pod_path
from tests.rig.host import CRITICAL
from tests.rig.kernel import write
from tests.rig.waiting import until

NO_TICK = ("--eviction-enabled", "--memory-watchdog-interval=1h")


def fall(kernel, start, per_second, floor, is_over):
    began = time.monotonic()

    def step():
        kernel.memory(max(floor, start - per_second * (time.monotonic() - began)))
        return is_over()

    return until(step, "the fall to end", timeout=60)


def test_a_collapse_between_ticks_is_met_with_fresh_sizes_and_a_short_grace_period(new_node, start_agent):
    node = new_node(total=122)
    node.pod("steady", 40)
    grower = node.pod("grower", 5, terminationGracePeriodSeconds=600)
    node.take_over()
    node.patch(pod_path(grower, "status"), {"status": {"conditions": [{"type": "Ready", "status": "False"}]}})
    node.is_stuck = True
    node.kernel.memory(29)
    agent = start_agent(*node.flags, *NO_TICK)
    node.kernel.pod(grower["metadata"]["uid"], 60)
    assert fall(node.kernel, 29, 3, 0, lambda: agent.logs("evicted"))[0]["name"] == "grower"
    assert node.api.get(pod_path(grower))["metadata"]["deletionGracePeriodSeconds"] < 10


def test_the_forecast_acts_before_critical_by_default(host, start_agent):
    host.workload("prod", priority="high")
    batch = host.workload("batch")
    host.kernel.memory(0.3)
    agent = start_agent(*host.flags, *NO_TICK, "--evict-ahead=", "--memory-pressure-critical=1%")
    assert "run out sooner" in fall(host.kernel, 0.3, 0.025, 0.02, lambda: agent.logs("evicted"))[0]["message"]
    assert batch.wait(30)
    assert not agent.logs("level_changed", pressure="Critical")


def test_a_model_that_loads_and_levels_off_short_of_warning_evicts_nothing(host, start_agent):
    processes = host.workload("prod", priority="high"), host.workload("batch")
    host.kernel.memory(0.9)
    agent = start_agent(*host.flags, "--eviction-enabled", "--evict-ahead")
    assert agent.metric("time_to_critical_seconds") == float("inf")
    fall(host.kernel, 0.9, 0.1, 0.21, lambda: agent.metric("time_to_critical_seconds") < 4)
    host.kernel.memory(0.21)
    until(lambda: agent.metric("time_to_critical_seconds") == float("inf"))
    assert all(process.poll() is None for process in processes)


def test_a_jump_into_warning_is_no_forecast(host, start_agent):
    processes = host.workload("prod", priority="high"), host.workload("batch")
    agent = start_agent(*host.flags, "--eviction-enabled", "--evict-ahead")
    host.kernel.memory(0.12)
    for _ in range(8):
        agent.await_steps(1)
        assert agent.metric("time_to_critical_seconds") == float("inf")
    assert all(process.poll() is None for process in processes)


def test_a_victims_pages_on_the_per_cpu_lists_do_not_cost_a_second_victim(host, start_agent):
    host.workload("prod", priority="high")
    second = host.workload("second")
    first = host.workload("first", "--mib=64", priority="batch")
    zoneinfo = (
        "Node 0, zone Normal\n  pagesets\n    cpu: 0\n              count:    {}\n              high:     99999\n"
    )
    write(host.kernel.proc / "zoneinfo", zoneinfo.format(16384))
    host.kernel.gives_back = False
    agent = start_agent(*host.flags, "--eviction-enabled")
    host.kernel.memory(CRITICAL)
    assert first.wait(30)
    agent.await_skip("not_returned", ticks=4)
    assert [note for note in agent.status()["notes"] if "per-CPU lists" in note]
    write(host.kernel.proc / "zoneinfo", zoneinfo.format(0))
    host.kernel.memory(CRITICAL + 64 / 1024)
    agent.await_level("Warning")
    assert second.poll() is None
