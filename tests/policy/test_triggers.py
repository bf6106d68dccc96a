"""What calls for an eviction, and what comes first. The host has 1000 bytes: Warning below 200, Critical 100."""

from dataclasses import replace

import pytest

from agent.policy.decide import decide
from agent.policy.gpu import Gpu
from agent.policy.reasons import Skip, Trigger
from agent.policy.snapshot import HOST, Claim, Inventory, Limit, Memory, Snapshot, Stall
from agent.policy.usage import with_gpu_limits
from agent.policy.workload import Size
from tests.policy.builders import Node, workload

PROD, BATCH = workload("prod", 500, protected=True), workload("batch", 200, "batch")
THRASHING = Memory((Limit(HOST, 1000, 300),), stall=Stall(0.5, 0.5, 0.5))


def filling(available, per_second):
    return Memory((Limit(HOST, 1000, available, fill_bytes_per_second=per_second),))


@pytest.mark.parametrize(
    ("is_on", "available", "per_second", "grace", "goes"),
    [
        pytest.param(True, 150, 15, None, True, id="10 s left of the 10.5 that a stop takes"),
        pytest.param(True, 150, 14, None, False, id="more than that"),
        pytest.param(True, 150, 15, 2, False, id="this victim is quick"),
        pytest.param(True, 150, 70, 2, True, id="and not quick enough"),
        pytest.param(True, 200, 100, None, False, id="Normal"),
        pytest.param(False, 150, 100, None, False, id="off"),
    ],
)
def test_a_forecast_evicts_once_the_victim_could_no_longer_stop_in_time(is_on, available, per_second, grace, goes):
    decision = Node(evict_ahead=is_on).step(
        PROD, replace(BATCH, grace_seconds=grace), memory=filling(available, per_second)
    )
    assert (decision.trigger, bool(decision.eviction)) == (Trigger.FORECAST if goes else None, goes)


@pytest.mark.parametrize(
    ("is_on", "last_minute", "stalled", "goes"),
    [(True, 0.2, (), True), (True, 0.19, (), False), (True, 0.5, ("a pod",), False), (False, 0.5, (), False)],
)
def test_thrashing_evicts_after_a_minute_unless_a_pod_stalls_at_its_own_limit(is_on, last_minute, stalled, goes):
    node, memory = Node(evict_on_thrashing=is_on), replace(THRASHING, stall=Stall(0.5, 0.5, last_minute))
    snapshot = Snapshot(0, memory, Inventory((PROD, BATCH)), stalled=stalled)
    assert bool(decide(node.state, snapshot, (), node.policy)[1].eviction) == goes


def test_thrashing_waits_a_minute_for_an_eviction_to_show():
    node, second = Node(evict_on_thrashing=True), workload("second", 200)
    node.evict(BATCH, PROD, second)
    assert not node.step(PROD, second, memory=THRASHING, after=58).trigger
    assert node.step(PROD, second, memory=THRASHING, after=1).eviction


def test_the_host_is_relieved_before_a_smaller_gpu():
    node = Node(gpu_memory_critical="10%")
    running = [replace(each, size=replace(each.size, gpu_bytes=((0, 45),))) for each in (PROD, BATCH)]
    memory = Memory((Limit(HOST, 1000, 50),), gpus=(Gpu(vendor="v", total_bytes=100, free_bytes=5),))
    assert node.step(*running, memory=with_gpu_limits(memory, node.policy)).eviction.limit == HOST


def test_what_is_critical_is_relieved_before_a_smaller_limit_that_will_be():
    inside = [replace(each, cgroup="/a") for each in (PROD, BATCH)]
    memory = Memory((Limit(HOST, 1000, 50), Limit("cgroup:/a", 820, 120, fill_bytes_per_second=100)))
    assert Node(evict_ahead=True).step(*inside, memory=memory).eviction.trigger == Trigger.CRITICAL


def test_the_last_resort_is_for_the_hosts_memory_alone():
    memory = Memory((Limit(HOST, 10_000, 5000), Limit("cgroup:/a", 400, 0)))
    assert Node(last_resort="2%").step(workload("only", 400, cgroup="/a"), memory=memory).skip == Skip.FLOOR


def test_why_a_real_shortage_goes_unrelieved_is_reported_before_why_a_claim_does():
    claim = Claim(workload("new", 0, "high", expected_bytes=500), 0.0)
    decision = Node().step(replace(PROD, size=Size(900)), claims=(claim,))
    assert (decision.trigger, decision.skip) == (Trigger.CRITICAL, Skip.FLOOR)
