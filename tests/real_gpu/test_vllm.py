"""A real vLLM sleeps to make room for `prod`, and answers as before when `prod` has gone."""

import json
import os
import secrets

import pytest

from tests.rig.command import command
from tests.rig.sleeping_servers import Vllm
from tests.rig.waiting import until

VLLM, PROD = 0.35, 0.72  # shares of the card


@pytest.mark.skipif(not os.environ.get("VLLM_MODEL"), reason="needs `vllm` on the PATH, and a small $VLLM_MODEL")
@pytest.mark.timeout(900)
def test_vllm_sleeps_for_prod_and_answers_as_before(host, start_hog, card_mib, start_agent):
    vllm = Vllm(host, ["vllm", "serve", os.environ["VLLM_MODEL"], f"--gpu-memory-utilization={VLLM}"])
    before, name = vllm.answer(), secrets.token_hex(8)
    assert before
    assert start_hog(PROD, PROD).communicate(timeout=60)[0] == "out of memory\n"
    expected = f"{round(PROD * card_mib)}Mi"
    entries = [
        {"name": "batch", "match": {"cmdline": f"--port {vllm.port} "}, "priority": "batch"},
        {"name": "prod", "match": {"cmdline": name}, "priority": "critical", "expectedGpuMemory": expected},
    ]
    host.config.write_text(json.dumps({"workloads": entries}))
    agent = start_agent(f"--config={host.config}", "--eviction-enabled")
    until(lambda: agent.metric("workload_gpu_bytes", name="batch"))

    assert command("make-room", "prod", "--gpu=0", f"--port={agent.port}").returncode == 0
    prod = start_hog(PROD, PROD, name)
    assert prod.stdout.readline() == "loaded\n"
    assert vllm.is_sleeping()
    until(lambda: agent.metric("workload_gpu_bytes", name="prod"))

    prod.kill()
    until(lambda: agent.logs("victim_woken"), "the wake", 300)
    assert vllm.answer() == before
    assert [entry["remedy"] for entry in agent.logs("remedy_taken")] == ["sleep"]
