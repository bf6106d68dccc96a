"""`unblock`, on a host and in a cluster."""

import signal
import stat
from pathlib import Path

from tests.rig.command import command, refusal
from tests.rig.host import CRITICAL, WARNING
from tests.rig.waiting import free_port, until


def block_batch(host, start_agent, *flags):
    host.workload("prod", priority="critical")
    batch = host.workload("batch", priority="batch")
    agent = start_agent(*host.flags, "--eviction-enabled", *flags)
    host.kernel.memory(CRITICAL)
    assert batch.wait(30) == -signal.SIGTERM
    host.kernel.memory(WARNING)
    until(lambda: [block["waiting_for"] for block in agent.status()["blocks"]] == ["normal"])
    return agent


def test_a_live_agent_lifts_the_block_and_does_not_put_it_back(host, start_agent):
    agent = block_batch(host, start_agent)
    folder = Path(until(lambda: agent.status()["unblock_dir"]))
    assert stat.S_IMODE(folder.stat().st_mode) == 0o700
    wrong = command("unblock", "prod", "--url", agent.url)
    assert (wrong.returncode, wrong.stderr) == (1, "prod is not blocked on this host. Blocked: batch.\n")

    done = command("unblock", "batch", env={"WATCHDOG_PORT": str(agent.port)})
    assert (done.returncode, done.stdout) == (0, "batch is unblocked.\n")
    returned = host.respawn("batch")
    agent.await_workloads(2)
    agent.await_steps()
    assert returned.poll() is None
    assert until(lambda: agent.logs("block_lifted"))[0]["message"].endswith("it was unblocked by hand")

    # The request was for that eviction, and not for the next.
    host.kernel.memory(CRITICAL)
    assert returned.wait(30) == -signal.SIGTERM
    agent.await_steps(4)
    assert [block["name"] for block in agent.status()["blocks"]] == ["batch"]
    agent.stop()
    assert not folder.exists()


def test_it_works_while_the_agent_is_stopped(host, start_agent, tmp_path):
    state = f"--state-dir={tmp_path}/state"
    block_batch(host, start_agent, state).stop()
    done = command("unblock", "batch", state)
    assert done.returncode == 0
    assert "No agent has answered" in done.stdout
    returned = host.respawn("batch")
    agent = start_agent(*host.flags, "--eviction-enabled", state)
    agent.await_steps()
    assert (agent.status()["blocks"], returned.poll()) == ([], None)


def test_a_folder_that_others_can_write_lifts_nothing(host, start_agent, tmp_path):
    agent = block_batch(host, start_agent, f"--state-dir={tmp_path}/state")
    (tmp_path / "state/unblock").chmod(0o777)
    until(lambda: agent.logs("retrying", job="requests"))
    command("unblock", "batch", f"--state-dir={tmp_path}/state")
    assert [block["name"] for block in agent.status()["blocks"]] == ["batch"]


def test_in_a_cluster_the_hold_goes_and_the_replacement_runs(cluster, node, start_agent):
    node.service("prod", 20, priority="critical")
    node.service("batch", 3, priority="batch")
    node.service("other", 20)
    agent = start_agent(*node.flags, "--eviction-enabled")
    node.squeeze(6)
    until(lambda: [block for block in agent.status()["blocks"] if block["waiting_for"] == "normal"])
    node.squeeze(11)  # Warning, with or without it

    live = ("--kubeconfig", cluster.kubeconfig)
    elsewhere = command("unblock", "batch", *live)
    assert elsewhere.returncode == 1
    assert "default/batch is not blocked" in elsewhere.stderr
    assert f"{node.namespace}/batch" in elsewhere.stderr
    assert node.holds()

    done = command("-n", node.namespace, "unblock", "batch", *live)
    assert (done.returncode, done.stdout) == (0, f"{node.namespace}/batch is unblocked on {node.name}.\n")
    node.await_running("batch")
    agent.await_steps()
    assert (node.holds(), agent.status()["blocks"], agent.status()["level"]) == ([], [], "Warning")


def test_what_cannot_be_done_is_one_line(tmp_path):
    assert "no agent answers" in refusal("unblock", "batch", "--port", free_port())
    assert "does not exist" in refusal("unblock", "batch", "--state-dir", tmp_path / "absent")
    assert "give one of them" in refusal("unblock", "batch", "--state-dir", tmp_path, "-A")
    (tmp_path / "state.json").write_text("{")
    assert "cannot read" in refusal("unblock", "batch", "--state-dir", tmp_path)
    assert (tmp_path / "state.json").exists()
