"""On a real NVIDIA card that nothing else uses: `prod` grows at 2 GiB/s into the memory that `batch` holds."""

import json
import secrets
import signal

import psutil
import pytest

from tests.rig.command import command
from tests.rig.waiting import until

# Shares of the card. `prod` fits alone, and stays above Critical then.
BATCH, PROD_START, PROD_END = 0.35, 0.2, 0.72
CRITICAL = 0.2


@pytest.fixture
def models(start_hog):
    hogs = {"batch": start_hog(BATCH, BATCH), "prod": start_hog(PROD_START, PROD_END)}
    assert [hog.stdout.readline() for hog in hogs.values()] == ["loaded\n"] * 2
    return hogs


def grow(prod):
    print(file=prod.stdin, flush=True)
    return prod.stdout.readline().strip()


def test_without_the_agent_prod_fails(models):
    assert grow(models["prod"]) == "out of memory"


@pytest.mark.parametrize("run", range(5))
def test_with_the_agent_prod_survives(models, start_agent, tmp_path, run):
    priorities = {"batch": "batch", "prod": "critical"}
    entries = [
        {"name": name, "match": {"cmdline": hog.args[2]}, "priority": priorities[name]} for name, hog in models.items()
    ]
    (tmp_path / "config.yaml").write_text(json.dumps({"workloads": entries}))
    flags = (f"--config={tmp_path}/config.yaml", "--eviction-enabled", f"--gpu-memory-critical={CRITICAL}")
    agent = start_agent(*flags, "--memory-watchdog-interval=5s")
    until(lambda: agent.metric("workload_gpu_bytes", name="prod") and agent.metric("workload_gpu_bytes", name="batch"))
    print(f"The agent's RSS: {psutil.Process(agent.process.pid).memory_info().rss >> 20} MiB")
    assert grow(models["prod"]) == "grown"
    assert models["batch"].wait(30) == -signal.SIGTERM


@pytest.mark.parametrize("run", range(5))
def test_prod_allocates_at_once_after_make_room(start_hog, card_mib, start_agent, tmp_path, run):
    batch, name = start_hog(BATCH, BATCH), secrets.token_hex(8)
    assert batch.stdout.readline() == "loaded\n"
    assert start_hog(PROD_END, PROD_END).communicate(timeout=60)[0] == "out of memory\n"
    expected = f"{round(PROD_END * card_mib)}Mi"
    entries = [
        {"name": "batch", "match": {"cmdline": batch.args[2]}, "priority": "batch"},
        {"name": "prod", "match": {"cmdline": name}, "priority": "critical", "expectedGpuMemory": expected},
    ]
    (tmp_path / "config.yaml").write_text(json.dumps({"workloads": entries}))
    agent = start_agent(f"--config={tmp_path}/config.yaml", "--eviction-enabled", "--memory-watchdog-interval=5s")
    until(lambda: agent.metric("workload_gpu_bytes", name="batch"))
    assert command("make-room", "prod", "--gpu=0", f"--port={agent.port}").returncode == 0
    assert start_hog(PROD_END, PROD_END, name).stdout.readline() == "loaded\n"
    assert batch.wait(30) == -signal.SIGTERM
