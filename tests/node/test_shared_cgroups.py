"""A container or a slice that several workloads share is a limit of its own."""

import signal

import pytest

from tests.rig.command import command
from tests.rig.host import CRITICAL, Host
from tests.rig.kernel import write
from tests.rig.waiting import until

SLICE = "/models.slice"


@pytest.fixture(params=[2])
def host(request, tmp_path):
    host = Host(tmp_path, version=request.param)
    yield host
    host.close()


def start_in(host, cgroup, name, *flags, **policy):
    process = host.workload(name, *flags, **policy)
    host.kernel.put_in_cgroup(process.pid, cgroup)
    return process


@pytest.mark.parametrize(("host", "cgroup"), [(2, "/"), (2, SLICE), (1, "/docker/abc")], indirect=["host"])
def test_the_victim_is_under_the_limit_that_is_short_and_must_fit_there_again(host, start_agent, cgroup):
    prod = start_in(host, f"{cgroup.rstrip('/')}/prod", "prod", "--mib=32", priority="high")
    low = start_in(host, cgroup, "low", "--mib=80", priority="low")
    outside = start_in(host, "/../elsewhere" if cgroup == "/" else "/elsewhere", "outside", priority="batch")
    host.kernel.limited(cgroup, 0.25, anonymous=0.1)
    agent = start_agent(*host.flags, "--eviction-enabled")
    assert agent.metric("memory_limit_bytes", limit=f"cgroup:{cgroup}") == 2**28
    assert cgroup in command("status", "--url", agent.url).stdout

    host.kernel.limited(cgroup, 0.25, anonymous=0.24)
    assert low.wait(30) == -signal.SIGTERM
    agent.await_skip("not_returned")
    assert f"in the cgroup {cgroup}" in agent.status()["explanation"]
    host.kernel.limited(cgroup, 0.25, anonymous=0.19)
    until(lambda: agent.status()["blocks"][0]["waiting_for"] == "room")
    host.kernel.limited(cgroup, 0.25, anonymous=0.1)
    until(lambda: agent.logs("block_lifted"))
    assert (prod.poll(), outside.poll()) == (None, None)


def test_a_cgroup_of_one_workload_is_not_watched(host, start_agent):
    start_in(host, SLICE, "alone")
    start_in(host, "/elsewhere", "other")
    host.kernel.limited(SLICE, 0.25, anonymous=0.25)
    status = start_agent(*host.flags).status()
    assert (status["level"], [limit["name"] for limit in status["limits"]]) == ("Normal", ["host"])


@pytest.mark.parametrize("state", ["short", "unreadable"])
def test_trouble_in_one_cgroup_keeps_neither_an_eviction_nor_a_lift_elsewhere_waiting(host, start_agent, state):
    for name in ("a", "b"):
        start_in(host, SLICE, name, evictionProtection=True)
    batch = start_in(host, "/elsewhere", "batch")
    host.kernel.limited(SLICE, 0.25, anonymous=0.24)
    if state == "unreadable":
        write(host.kernel.cgroup / SLICE.strip("/") / "memory.stat", "")
    agent = start_agent(*host.flags, "--eviction-enabled")
    assert agent.get("/readyz")[0] == (503 if state == "unreadable" else 200)
    assert batch.poll() is None
    host.kernel.memory(CRITICAL)
    assert batch.wait(30) == -signal.SIGTERM
    host.kernel.memory(0.5)
    until(lambda: agent.logs("block_lifted"))
