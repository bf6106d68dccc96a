import os
import secrets
import subprocess
import sys
from pathlib import Path

import pynvml
import pytest

MIB_PER_SECOND = 2048


@pytest.fixture(scope="module")
def card_mib():
    """It fails where there is no GPU, so that such a run is never taken for a pass."""
    pynvml.nvmlInit()
    memory = pynvml.nvmlDeviceGetMemoryInfo(pynvml.nvmlDeviceGetHandleByIndex(0))
    pynvml.nvmlShutdown()
    assert memory.free > 0.9 * memory.total, "GPU 0 is in use"
    return memory.total >> 20


@pytest.fixture
def start_hog(card_mib):
    hogs = []

    def start(start_share, end_share, name=None):
        sizes = (round(start_share * card_mib), round(end_share * card_mib), MIB_PER_SECOND)
        argv = [sys.executable, str(Path(__file__).with_name("hog.py")), name or secrets.token_hex(8), *map(str, sizes)]
        env = os.environ | {"CUDA_DEVICE_ORDER": "PCI_BUS_ID"}  # as NVML numbers them
        hogs.append(subprocess.Popen(argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, env=env))
        return hogs[-1]

    yield start
    for hog in hogs:
        hog.kill()
        hog.communicate()
