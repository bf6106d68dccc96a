"""A machine that holds only a part of a model which is served elsewhere. Scripts stand in, under the real titles."""

import signal

from tests.rig.command import command
from tests.rig.host import CRITICAL

PARTS = {"ray::RayWorkerWrapper.execute_method": (), "ray::RayWorkerProc.run": (), "rpc-server": ("-p", "50052")}


def test_parts_count_as_workloads_and_not_even_the_last_resort_takes_one(host, start_agent):
    parts = [host.run(*words, program=program) for program, words in PARTS.items()]
    host.run("--listen", program="rpc-server")  # another project's
    assert "RayWorker" not in command("init", *host.kernel.flags).stdout  # an entry would offer it
    host.kernel.memory(0.005)
    agent = start_agent(*host.flags, "--discover", "--eviction-enabled", "--last-resort=8%")
    agent.await_skip("all_protected")
    assert {each["instance"] for each in agent.status()["workloads"]} == {f"pid {part.pid}" for part in parts}


def test_a_worker_of_vllm_under_ray_is_no_orphan(host, start_agent):
    worker = host.argv(program="VLLM::Worker_TP1")
    (host.folder / "raylet").symlink_to("/bin/sh")
    (host.folder / "launch").write_text('"$@" & wait')
    raylet = host.start([host.folder / "raylet", host.folder / "launch", *worker])
    host.kernel.show(raylet.pid)
    host.child_of(raylet)
    (found,) = start_agent(*host.flags, "--discover").status()["workloads"]
    assert (found["orphaned"], found["protected"]) == (False, True)


def test_a_part_that_an_entry_declares_may_go(host, start_agent):
    host.declare("shard", match={"executable": "rpc-server"})
    shard, other = host.run("-p", "50052", program="rpc-server"), host.run(program="ray::RayWorkerWrapper")
    start_agent(*host.flags, "--discover", "--eviction-enabled")
    host.kernel.memory(CRITICAL)
    assert (shard.wait(30), other.poll()) == (-signal.SIGTERM, None)
