"""A claim on unified memory allows for the file cache, once, and for an APU's carve-out."""

import signal

import pytest

from agent.policy.gpu import Gpu
from agent.policy.snapshot import HOST, Claim, Limit, Memory
from tests.policy.builders import Node, workload
from tests.rig.gpus import UNIFIED, needs_host_pids
from tests.rig.waiting import until


@needs_host_pids
def test_room_is_made_beside_the_cache_and_not_again_when_the_load_fills_it(host, nvidia, start_agent):
    host.kernel.total = 122
    nvidia.cards(UNIFIED)
    low, batch = host.workload("low", priority="low"), host.workload("batch", priority="batch")
    nvidia.hold(low, 30)
    nvidia.hold(batch, 30)
    host.workload("prod", priority="high", expectedGpuMemory="40Gi")
    host.kernel.memory(60, MemFree=20, Cached=40, AnonPages=2)
    agent = start_agent(*host.flags, "--eviction-enabled", env=nvidia.env)
    assert batch.wait(30) == -signal.SIGTERM
    host.kernel.memory(90, MemFree=15, Cached=75, AnonPages=2)
    until(lambda: [claim["state"] for claim in agent.status()["claims"]] == ["room"])
    assert low.poll() is None


@pytest.mark.parametrize(("cache", "victim"), [(0, "batch"), (300, "low"), (400, "batch")])
def test_where_no_room_can_be_made_beside_the_cache_the_claim_counts_on_it(cache, victim):
    running = workload("batch", 100, "batch"), workload("low", 350, "low")
    claim = Claim(workload("prod", 0, "high", expected_bytes=460), 0, cache_bytes=cache)
    node = Node(max_evictions=2)  # so a claim gets one victim
    assert node.step(*running, available=480, claims=(claim,)).eviction.victim.name == victim


@pytest.mark.parametrize(("free", "goes"), [(0, True), (300, False)])
def test_what_fits_in_an_apus_carve_out_is_not_claimed_of_the_host(free, goes):
    apu = Gpu(vendor="amd", is_unified=True, carve_out_free_bytes=free)
    claim = Claim(workload("prod", 0, "high", expected_gpu_bytes=500), 0)
    memory = Memory((Limit(HOST, 1000, 400),), gpus=(apu,))
    assert bool(Node().step(workload("batch", 500, "batch"), memory=memory, claims=(claim,)).eviction) == goes
