"""What a released agent stored opens whole. The samples here are never edited; a new format adds one."""

import json
import shutil
from pathlib import Path

from agent.kube.api import path
from tests.rig.command import command
from tests.rig.waiting import until

FORMATS = Path(__file__).parent


def test_config_and_state_v1(host, start_agent, tmp_path):
    (tmp_path / "state").mkdir()
    shutil.copy(FORMATS / "state-v1.json", tmp_path / "state" / "state.json")
    prod = host.run("--alias", "chat-prod")
    flags = [*host.kernel.flags, f"--config={FORMATS / 'config-v1.yaml'}", f"--state-dir={tmp_path / 'state'}"]
    agent = start_agent(*flags, "--recovery-period=1h")
    assert [(each["name"], each["waiting_for"]) for each in agent.status()["blocks"]] == [("nightly", "normal")]
    assert (agent.workloads()["chat-prod"]["priority"], agent.workloads()["chat-prod"]["protected"]) == (
        "critical",
        True,
    )
    assert host.start(host.argv(program="nightly.py")).wait(30)
    assert prod.poll() is None


def test_history_v1(tmp_path):
    shutil.copy(FORMATS / "history-v1.json", tmp_path / "history.json")
    stored = json.loads((FORMATS / "history-v1.json").read_text())["incidents"]
    shown = json.loads(command("history", f"--state-dir={tmp_path}", "-o", "json").stdout)["incidents"]
    for before, after in zip(stored, shown, strict=True):
        assert before.items() <= after.items()


def test_hold_v1(node, start_agent):
    hold = json.loads((FORMATS / "hold-v1.json").read_text())
    hold["spec"]["nodeName"] = node.name
    node.api.request("POST", path("v1", "pods", node.namespace), hold)
    agent = start_agent(*node.flags, "--eviction-enabled", "--recovery-period=1h")
    # The sample's workload does not exist here, so the block is taken over and then ended.
    until(lambda: agent.logs("respawn_blocked", name="batch", namespace="models"))
    until(lambda: agent.logs("block_lifted", name="batch") and not node.holds())
