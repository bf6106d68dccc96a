"""NUMA nodes to which a workload is bound are a limit. The host has two, and plenty of memory on the second."""

import signal

import pytest

from agent.kube.objects import uid
from agent.policy.snapshot import HOST, Claim, Limit, Memory
from agent.policy.workload import NumaShare
from tests.policy.builders import Node, workload
from tests.rig.command import command
from tests.rig.kernel import GIB, write
from tests.rig.waiting import until


def nodes(kernel, *free_gib, **lines):
    """What is in use is anonymous, unless `lines` say otherwise of the first node."""
    folder, total = kernel.sys / "devices/system/node", kernel.total / len(free_gib)
    for node, free in enumerate(free_gib):
        values = {"MemTotal": total, "MemFree": free, "AnonPages": total - free} | ({} if node else lines)
        text = "".join(f"Node {node} {key}: {round(gib * 2**20):>10} kB\n" for key, gib in values.items())
        write(folder / f"node{node}/meminfo", text)
    write(folder / "has_memory", f"0-{len(free_gib) - 1}\n")


def place(kernel, process, pages="N0=900", policy="default", cpuset="0-1"):
    folder = kernel.own_folder(process.pid)
    write(folder / "status", f"Pid:\t{process.pid}\nMems_allowed:\t00000003\nMems_allowed_list:\t{cpuset}\n")
    if policy:
        program = f"55674ad81000 {policy} file=/usr/bin/python3 mapped=2 N1=2 kernelpagesize_kB=4\n"
        write(folder / "numa_maps", f"{program}7f10a0000000 {policy} anon=900 dirty=900 {pages} kernelpagesize_kB=4\n")


def limits(agent):
    return {limit["name"]: limit for limit in agent.status()["limits"]}


@pytest.mark.parametrize("binding", [{"policy": "bind=static:0"}, {"cpuset": "0", "policy": None}])
def test_of_those_on_the_full_node_the_least_important_goes(host, start_agent, binding):
    prod, low = host.workload("prod", priority="high"), host.workload("low", priority="low")
    elsewhere = host.workload("elsewhere", "--mib=24", priority="batch")
    place(host.kernel, prod, **binding)
    place(host.kernel, low, **binding)
    place(host.kernel, elsewhere, "N1=900")
    nodes(host.kernel, 0.01, 0.49)
    agent = start_agent(*host.flags, "--eviction-enabled")
    assert low.wait(30) == -signal.SIGTERM
    until(lambda: agent.logs("evicted"))
    assert "on NUMA node 0" in agent.status()["explanation"]
    assert "NUMA 0" in command("status", "--url", agent.url).stdout
    assert (prod.poll(), elsewhere.poll()) == (None, None)


def test_a_full_node_is_a_shortage_only_while_someone_is_bound_to_it(host, start_agent):
    prod, batch = host.workload("prod", priority="high"), host.workload("batch", priority="batch")
    place(host.kernel, prod, policy="prefer:0")
    place(host.kernel, batch, policy="interleave:0")
    nodes(host.kernel, 0.01, 0.49)
    agent = start_agent(*host.flags, "--eviction-enabled")
    agent.await_steps(5)
    assert (list(limits(agent)), batch.poll()) == (["host"], None)
    place(host.kernel, prod, policy="bind:0")
    assert batch.wait(60) == -signal.SIGTERM


def test_the_only_bound_workload_stays_away_until_it_fits_there_and_nobody_else_goes(host, start_agent):
    others = host.workload("prod", priority="high"), host.workload("low", priority="low")
    batch = host.workload("batch", "--mib=48", priority="batch")
    for process in others:
        place(host.kernel, process)
    place(host.kernel, batch, policy="bind:0")
    nodes(host.kernel, 0.02, 0.48)
    agent = start_agent(*host.flags, "--eviction-enabled")
    assert batch.wait(30) == -signal.SIGTERM
    until(lambda: [block["waiting_for"] for block in agent.status()["blocks"]] == ["room"])
    assert [process.poll() for process in others] == [None, None]
    nodes(host.kernel, 0.2, 0.48)
    until(lambda: agent.logs("block_lifted"))


def test_a_nodes_caches_are_available_and_its_hugepages_are_not_its_own(host, start_agent):
    host.kernel.total = 64
    place(host.kernel, host.workload("prod"), policy="bind:0")
    nodes(host.kernel, 1, 30, AnonPages=10, FilePages=5, **{"Inactive(file)": 5})
    write(host.kernel.sys / "devices/system/node/node0/hugepages/hugepages-1048576kB/nr_hugepages", "8\n")
    host.kernel.memory(36, Hugetlb=8)
    write(host.kernel.proc / "spl/kstat/zfs/arcstats", f"size  4  {8 * GIB}\nc_min  4  {GIB}\n")
    agent = start_agent(*host.flags)
    limit = until(lambda: limits(agent).get("numa:0"))
    assert (limit["total_bytes"], limit["available_bytes"]) == (24 * GIB, 13 * GIB)

    write(host.kernel.sys / "devices/system/node/node0/meminfo", "")
    until(lambda: any("numa:0 limit is not watched" in problem for problem in agent.status()["problems"]))


def test_in_a_cluster_a_pods_pages_are_its_cgroups(node, host, start_agent):
    prod = node.pod("prod", 20, annotations={"priority": "high"})
    low = node.pod("low", 12, annotations={"priority": "low"})
    batch = node.pod("batch", 4, annotations={"priority": "batch"})
    for pod, on_first, on_second in ((prod, 20, 0), (low, 9, 3), (batch, 0, 4)):
        text = f"anon N0={on_first * GIB} N1={on_second * GIB}\nanon_thp N0=0 N1={9 * GIB}\n"
        write(node.kernel.pod_folder(uid(pod)) / "memory.numa_stat", text)
    process = host.run()
    host.kernel.put_in_cgroup(process.pid, f"/../../burstable/pod{uid(prod)}/0123abcd")
    place(host.kernel, process, cpuset="0", policy=None)
    host.kernel.total = 64
    host.kernel.memory(26)
    nodes(node.kernel, 1, 25)
    agent = start_agent(*node.flags, f"--proc-root={host.kernel.proc}", "--eviction-enabled")
    assert "low, 9.0 GiB" in until(lambda: agent.logs("evicted"))[0]["message"]
    assert node.is_untouched(batch)


@pytest.mark.parametrize("is_bound", [True, False])
def test_a_claim_needs_room_on_a_node_only_if_it_is_bound_there(is_bound):
    prod = workload("prod", 100, "high", expected_bytes=300, numa=(NumaShare("numa:0", 1, 1, is_bound),))
    batch = workload("batch", 250, "batch", numa=(NumaShare("numa:0", 1, 1, True),))
    memory = Memory((Limit(HOST, 1000, 650), Limit("numa:0", 500, 150)))
    decision = Node().step(prod, batch, memory=memory, claims=(Claim(prod, 0),))
    assert decision.victim == (batch if is_bound else None)
