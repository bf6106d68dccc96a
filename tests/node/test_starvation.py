"""Which counters show a starved workload. The figures are MiB, and follow those of llama.cpp on a real kernel."""

import os
from dataclasses import replace

import pytest

from agent.kube.objects import uid
from agent.node.cgroups import Cgroups
from agent.node.paging import Paging
from agent.node.starvation import Starvation
from agent.policy.ledger import Attempt, Ledger
from agent.policy.snapshot import HOST, Inventory, Limit, Memory, Snapshot
from tests.policy.builders import workload
from tests.rig.kernel import Kernel, write
from tests.rig.paging import MIB, show_pages, show_reclaimed, starving
from tests.rig.waiting import until

PROD = workload("prod", 400 * MIB, cgroup="/models.slice/prod.service")
NO_ROOM = Limit(HOST, 2000 * MIB, 460 * MIB, mapped_bytes=440 * MIB)


class Watched:
    def __init__(self, folder):
        self.kernel, self.listings = Kernel(folder), 0
        self.starvation = Starvation(Paging(str(self.kernel.proc)), self._processes, Cgroups(str(self.kernel.cgroup)))
        self.now, self.faults, self.reclaimed, self.touched, self.resident = 0, 0, 0, 620, 400

    def _processes(self):
        self.listings += 1
        return {"prod": [f"{os.getpid()}@1.00"]}

    def run(self, seconds, faults=150, reclaimed=40, touched=0, resident=0, counter="pgsteal_file", **seen):
        """By how much each figure grows in a second. Returns what `prod` is missing after each."""
        missing = []
        for _ in range(seconds):
            self.now, self.faults, self.reclaimed = self.now + 1, self.faults + faults, self.reclaimed + reclaimed
            self.touched, self.resident = self.touched + touched, self.resident + resident
            show_reclaimed(self.kernel, self.reclaimed, counter)
            show_pages(self.kernel, os.getpid(), self.faults, self.touched, self.resident)
            snapshot = Snapshot(self.now, Memory(seen.get("limits", (NO_ROOM,))), Inventory((seen.get("prod", PROD),)))
            marked = self.starvation.mark(snapshot, seen.get("ledger", Ledger()))
            missing.append(marked.workloads[0].starved_bytes // MIB)
            assert marked.memory.starves == bool(missing[-1])
        return missing


@pytest.fixture
def watched(tmp_path):
    return Watched(tmp_path)


@pytest.mark.parametrize("counter", ["pgsteal_file", "pgsteal_anon", "pgsteal_kswapd"])
def test_five_seconds_of_waiting_are_starvation_and_a_pause_ends_it(watched, counter):
    watched.run(2, faults=0, counter=counter)
    assert watched.run(6, counter=counter) == [0, 0, 0, 0, 220, 220]
    assert watched.run(1, faults=0, counter=counter) == [0]


@pytest.mark.parametrize(
    "case",
    [
        pytest.param({"touched": 40}, id="a first load"),
        pytest.param({"reclaimed": 10, "resident": 10}, id="reading back in place of a victim's cache"),
        pytest.param({"faults": 5}, id="a fault now and then"),
        pytest.param({"limits": (replace(NO_ROOM, available_bytes=700 * MIB),)}, id="the cache is a backup's"),
        pytest.param({"prod": replace(PROD, terminating=True)}, id="it is being stopped"),
    ],
)
def test_waiting_for_another_reason_is_not_starvation(watched, case):
    assert watched.run(10, **case) == [0] * 10


@pytest.mark.parametrize(
    ("cgroup", "is_shared", "missing"),
    [(PROD.cgroup, False, 0), ("/models.slice", False, 0), ("/models.slice", True, 220)],
)
def test_a_limit_of_its_own_is_not_the_neighbours_fault(watched, cgroup, is_shared, missing):
    watched.kernel.limited(cgroup, limit=1, anonymous=1)
    shared = [replace(NO_ROOM, name=f"cgroup:{cgroup}")] * is_shared
    assert watched.run(10, limits=(NO_ROOM, *shared))[-1] == missing


def test_the_five_seconds_begin_anew_when_a_victim_has_gone(watched):
    assert watched.run(8)[-1]
    attempt = Attempt(id="1", victim=workload("batch", 1), at=0, grace_seconds=1, waiting_since=0)
    assert watched.run(1, ledger=Ledger(attempts=(attempt,))) + watched.run(4) == [0, 0, 0, 0, 220]


def test_no_process_is_read_while_the_kernel_reclaims_nothing(watched):
    assert (watched.run(10, reclaimed=0), watched.listings) == ([0] * 10, 0)


@pytest.mark.parametrize(
    "file", ["vmstat", f"{os.getpid()}/stat", f"{os.getpid()}/status"], ids=lambda path: path.rpartition("/")[2]
)
def test_a_counter_that_cannot_be_read_starves_nobody(watched, file):
    assert watched.run(8)[-1]
    show_reclaimed(watched.kernel, 10_000)
    show_pages(watched.kernel, os.getpid(), 10_000, 620, 400)
    write(watched.kernel.proc / file, "cut")
    snapshot = Snapshot(9, Memory((NO_ROOM,)), Inventory((PROD,)))
    assert watched.starvation.mark(snapshot, Ledger()) == snapshot


def all_mapped(available):
    return {"MemFree": 0, "Cached": available, "Mapped": available, "Active(file)": available}


def test_on_a_host_batch_goes_for_a_starved_prod_and_stays_away_until_both_fit(host, start_agent):
    host.kernel.gives_back = False
    prod, batch = host.workload("prod", priority="high"), host.workload("batch", "--mib=48", priority="batch")
    host.kernel.own_folder(prod.pid)
    host.kernel.memory(0.3, **all_mapped(0.3))
    agent = start_agent(*host.flags, "--eviction-enabled")
    with starving(host.kernel, prod.pid, missing_mib=32):
        batch.wait(60)
    assert "prod is starved of memory" in until(lambda: agent.logs("evicted"), "the eviction")[0]["message"]
    until(lambda: [block["waiting_for"] for block in agent.status()["blocks"]] == ["weights"], "the block to wait")
    assert agent.metric("workload_evictions_total", name="batch", trigger="starved") == 1
    host.kernel.memory(0.4, **all_mapped(0.3))
    until(lambda: agent.logs("block_lifted"), "the block to lift")


def test_in_a_cluster_a_starved_pod_is_named_and_batch_goes_for_it(node, host, start_agent):
    prod, batch = node.pod("prod", 1), node.pod("batch", 40, annotations={"priority": "batch"})
    server = host.run()
    node.take_over()
    node.kernel.put_in_cgroup(server.pid, f"/kubepods/burstable/pod{uid(prod)}/main")
    node.kernel.pod(uid(prod), anonymous=1, cache=20, mapped=20)
    node.kernel.memory(20, **all_mapped(20))
    node.is_stuck = True  # so `prod` stays starved
    agent = start_agent(*node.flags, "--eviction-enabled")
    with starving(node.kernel, server.pid, missing_mib=8192):
        until(lambda: not node.is_untouched(batch), "the eviction", 60)
        until(lambda: agent.metric("workload_starved_bytes", name="prod") == 8192 * MIB, "the metric")
        until(lambda: agent.workloads()["prod"]["starved_bytes"] == 8192 * MIB, "the status")
        until(lambda: f"starved of memory: {node.namespace}/prod" in node.shown(prod)["message"], "the condition")
