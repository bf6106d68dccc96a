"""A process that thrashes holds up the reads of its files. A pipe that nobody writes to stands in for such a file."""

import os
import signal
import threading

import pytest

from agent.node.patient import PatientReader
from tests.rig.host import CRITICAL, WARNING
from tests.rig.waiting import until


def hold_up(host, process, name):
    """Shows the process, with that one file held up."""
    folder = host.folder / f"held-{process.pid}"
    folder.mkdir()
    for other in {"stat", "statm", "status", "cmdline", "cgroup", "smaps_rollup"} - {name}:
        (folder / other).symlink_to(f"/proc/{process.pid}/{other}")
    os.mkfifo(folder / name)
    (host.folder / "link").symlink_to(folder)
    (host.folder / "link").replace(host.kernel.proc / str(process.pid))


@pytest.mark.parametrize("name", ["cmdline", "stat"])
def test_a_new_process_that_is_held_up_delays_an_eviction_only_for_a_while(host, start_agent, name):
    host.workload("prod", priority="high")
    batch = host.workload("batch")
    agent = start_agent(*host.flags, "--eviction-enabled", "--memory-watchdog-interval=1h")
    hold_up(host, host.start(["sleep", "600"]), name)
    host.kernel.memory(CRITICAL)
    assert batch.wait(30) == -signal.SIGTERM
    assert agent.get("/healthz")[0] == 200
    if name == "cmdline":  # it might have been the cause
        assert agent.skipped("stale_data")


@pytest.mark.parametrize(("who", "name"), [("batch", "cmdline"), ("prod", "stat"), ("prod", "smaps_rollup")])
def test_a_workload_that_is_held_up_stays_known_and_hides_no_later_one(host, start_agent, who, name):
    workloads = {"prod": host.workload("prod", priority="high"), "batch": host.workload("batch", priority="batch")}
    host.declare("later")
    agent = start_agent(*host.flags, "--eviction-enabled", "--max-evictions=1")
    hold_up(host, workloads[who], name)
    host.kernel.memory(WARNING)
    host.respawn("later")
    agent.await_workloads(3)
    host.kernel.memory(CRITICAL)
    assert workloads["batch"].wait(30) == -signal.SIGTERM


def test_a_process_is_waited_for_once_and_its_late_answer_counts():
    released, asked, reader = threading.Event(), [], PatientReader()

    def read(pid):
        asked.append(pid)
        return pid != 2 or released.wait(30)

    until(lambda: reader.read_each(read, [1, 2, 3]) == {1: True, 3: True} and 2 in asked)
    assert 2 not in reader.read_each(read, [1, 2, 3])
    released.set()
    until(lambda: 2 in reader.read_each(read, [2]))
    assert asked.count(2) == 1
