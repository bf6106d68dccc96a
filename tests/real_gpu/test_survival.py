"""On a real NVIDIA card that nothing else uses: `prod` grows at 2 GiB/s into the memory that `batch` holds."""

import json
import os
import secrets
import signal
import subprocess
import sys
from pathlib import Path

import psutil
import pynvml
import pytest

from tests.rig.waiting import until

MIB_PER_SECOND = 2048
# Shares of the card. `prod` fits alone, and stays above Critical then.
BATCH, PROD_START, PROD_END = 0.35, 0.2, 0.72
CRITICAL = 0.2


@pytest.fixture(scope="module")
def card_mib():
    """It fails where there is no GPU, so that such a run is never taken for a pass."""
    pynvml.nvmlInit()
    memory = pynvml.nvmlDeviceGetMemoryInfo(pynvml.nvmlDeviceGetHandleByIndex(0))
    pynvml.nvmlShutdown()
    assert memory.free > 0.9 * memory.total, "GPU 0 is in use"
    return memory.total >> 20


@pytest.fixture
def models(card_mib):
    hogs = {}
    for name, start, end in (("batch", BATCH, BATCH), ("prod", PROD_START, PROD_END)):
        sizes = (round(start * card_mib), round(end * card_mib), MIB_PER_SECOND)
        argv = [sys.executable, str(Path(__file__).with_name("hog.py")), secrets.token_hex(8), *map(str, sizes)]
        env = os.environ | {"CUDA_DEVICE_ORDER": "PCI_BUS_ID"}  # as NVML numbers them
        hogs[name] = subprocess.Popen(argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, env=env)
    try:
        assert [hog.stdout.readline() for hog in hogs.values()] == ["loaded\n"] * 2
        yield hogs
    finally:
        for hog in hogs.values():
            hog.kill()
            hog.communicate()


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
