"""Swap that is kept in memory, by zram or zswap, counts for those who swapped."""

import signal

import pytest

from agent.kube.objects import uid
from tests.rig.kernel import GIB, write
from tests.rig.waiting import until


def zram(kernel, stored, taken, device="zram0"):
    figures = (stored * GIB, taken * GIB - 4096, taken * GIB, 0, taken * GIB, 0, 0, 0, 0)
    write(kernel.sys / "block" / device / "mm_stat", " ".join(f"{figure:8}" for figure in figures) + "\n")


def swapped(kernel, process, gib):
    write(kernel.own_folder(process.pid) / "status", f"Pid:\t{process.pid}\nVmSwap:\t{gib << 20} kB\n")


@pytest.mark.parametrize("kind", ["zram", "zswap"])
def test_the_memory_that_swap_takes_is_explained_and_its_owner_goes(host, start_agent, kind):
    host.kernel.total = 30
    prod, batch = host.workload("prod", priority="high"), host.workload("batch", priority="batch")
    swapped(host.kernel, prod, 2)
    swapped(host.kernel, batch, 18)
    if kind == "zram":
        zram(host.kernel, 20, 10)
    host.kernel.memory(2, AnonPages=18, SwapTotal=30, SwapFree=10, Zswap=10 * (kind == "zswap"))
    agent = start_agent(*host.flags, "--eviction-enabled", "--friendly-fire-guard=0.5")
    assert batch.wait(30) == -signal.SIGTERM
    assert "9.0 GiB" in until(lambda: agent.logs("evicted"))[0]["message"]
    assert (agent.status()["unexplained_bytes"], prod.poll()) == (0, None)


def test_a_file_system_on_zram_is_explained_and_nobodys(host, start_agent):
    host.kernel.total = 30
    swapped(host.kernel, host.workload("prod"), 20)
    zram(host.kernel, 20, 10, "zram1")
    write(host.kernel.proc / "swaps", "Filename\tType\tSize\tUsed\tPriority\n/dev/zram10   partition\t1\t1\t5\n")
    host.kernel.memory(10, AnonPages=10, SwapTotal=30, SwapFree=10)
    agent = start_agent(*host.flags)
    agent.await_workloads(1)
    assert agent.status()["unexplained_bytes"] == 0
    assert agent.workloads()["prod"]["resident_bytes"] < GIB


def test_a_pod_gets_its_part_of_zram_and_has_been_charged_for_its_zswap(node, start_agent):
    pod = node.pod("prod", 5)
    node.take_over()
    write(node.kernel.pod_folder(uid(pod)) / "memory.swap.current", f"{20 * GIB}\n")
    zram(node.kernel, 30, 12)
    node.kernel.memory(30, AnonPages=18, Zswap=4, SwapTotal=64, SwapFree=24)
    agent = start_agent(*node.flags)
    agent.await_workloads(1)
    assert agent.workloads()["prod"]["would_free_bytes"] == 11 * GIB
