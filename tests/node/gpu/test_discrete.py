"""Cards with memory of their own: thresholds and GPU limits."""

import json
import signal

import pytest

from agent.kube.objects import uid
from tests.rig.command import command, refusal
from tests.rig.gpus import needs_host_pids, open_drm_file, pci_device
from tests.rig.kernel import GIB
from tests.rig.waiting import until

pytestmark = needs_host_pids
DEFENDED = ("--eviction-enabled", "--gpu-memory-warning=20%", "--gpu-memory-critical=10%")


def test_a_full_card_is_shown_and_is_normal_without_thresholds(host, nvidia, start_agent):
    nvidia.cards(40, 40)
    server = host.workload("server", "--worker=--mib=1")
    nvidia.hold(server, 2)
    nvidia.hold(host.child_of(server), 30)
    nvidia.hold(server, 10, gpu=1)
    nvidia.hold(host.workload("batch", priority="batch"), 6)
    agent = start_agent(*host.flags, "--eviction-enabled", env=nvidia.env)
    until(lambda: agent.metric("gpu_memory_free_bytes", gpu="0") == 2 * GIB)
    assert [agent.metric("workload_gpu_bytes", name="server", gpu=gpu) for gpu in "01"] == [32 * GIB, 10 * GIB]
    assert agent.metric("workload_resident_bytes", name="server") < GIB
    screen = " ".join(command("status", "--url", agent.url).stdout.split())
    assert "GPU 0 NVIDIA L40S 2.0 GiB of 40.0 GiB free batch 6.0 GiB server 32.0 GiB GPU 1" in screen
    assert (agent.status()["level"], agent.metric("evictions_total")) == ("Normal", 0)
    assert not start_agent(*host.flags, "--no-gpu", env=nvidia.env).status()["gpus"]


def test_a_process_that_joins_a_full_card_is_a_candidate_although_no_free_memory_moved(host, nvidia, start_agent):
    nvidia.cards(40)
    prod, batch = host.workload("prod", priority="high"), host.workload("batch", priority="low")
    nvidia.hold(prod, 40)
    agent = start_agent(*host.flags, *DEFENDED, "--memory-watchdog-interval=60s", env=nvidia.env)
    until(lambda: agent.logs("eviction_skipped"))
    nvidia.move(10, prod, batch)
    assert batch.wait(30) == -signal.SIGTERM
    assert prod.poll() is None


def test_the_victim_is_on_the_card_that_is_short_and_must_fit_on_each_of_its_own(host, nvidia, start_agent, tmp_path):
    nvidia.cards(40, 40, 40)
    prod, wide = host.workload("prod", priority="high"), host.workload("wide", priority="low")
    spared = host.workload("elsewhere", priority="batch"), host.workload("no-gpu", priority="batch")
    for process, gib, gpu in ((prod, 10, 1), (wide, 12, 1), (wide, 20, 0), (spared[0], 5, 0)):
        nvidia.hold(process, gib, gpu)
    slow_tick = ("--memory-watchdog-interval=2s", f"--record-dir={tmp_path}/records")
    agent = start_agent(*host.flags, *DEFENDED, *slow_tick, env=nvidia.env)
    nvidia.hold(prod, 26, gpu=1)
    assert wide.wait(30) == -signal.SIGTERM
    assert "12.0 GiB: memory is Critical on GPU 1" in until(lambda: agent.logs("evicted"))[0]["message"]

    nvidia.hold(spared[0], 25)
    until(lambda: "room" in agent.status()["blocks"][0]["explanation"])
    nvidia.hold(spared[0], 5)
    until(lambda: agent.logs("block_lifted"))
    assert [process.poll() for process in (prod, *spared)] == [None] * 3
    agent.stop()

    record = min((tmp_path / "records").iterdir())
    assert "Every decision is as recorded" in command("replay", record, "--plot", tmp_path / "plot.svg").stdout
    picture = (tmp_path / "plot.svg").read_text()
    assert ["GPU 0" in picture, "GPU 1" in picture, "GPU 2" in picture] == [True, True, False]
    other = json.loads(command("replay", record, "--gpu-memory-critical=1%", "-o", "json").stdout)
    assert "evict wide" in other["first_other_action"]["recorded"]


def test_a_process_that_takes_the_card_the_moment_it_starts_is_no_outsider(host, nvidia, start_agent):
    nvidia.cards(40)
    prod = host.workload("prod", priority="high")
    nvidia.hold(prod, 15)
    nvidia.hold(host.workload("low", priority="low"), 10)
    host.declare("batch", priority="batch")
    agent = start_agent(*host.flags, *DEFENDED, "--memory-watchdog-interval=1h", env=nvidia.env)
    until(lambda: agent.metric("workload_gpu_bytes", name="prod"))
    nvidia.hold(host.respawn("batch"), 14)
    assert until(lambda: agent.logs("evicted"))[0]["name"] == "batch"


def test_an_amd_card_is_a_limit_too_and_its_gtt_is_the_hosts(host, start_agent):
    host.kernel.total = 64
    host.kernel.memory(40, AnonPages=22)
    pci_device(host.kernel, "0000:c5:00.0", "0x1002", "amdgpu", vram_gib=24, used_gib=14)
    prod, batch = host.workload("prod", priority="high"), host.workload("batch", priority="batch")
    open_drm_file(host.kernel, prod, 5, 1, "drm-resident-vram:\t14336 MiB", "drm-resident-gtt:\t2048 MiB")
    host.kernel.own_folder(batch.pid).joinpath("fdinfo").mkdir()
    agent = start_agent(*host.flags, *DEFENDED)
    until(lambda: agent.metric("workload_gpu_bytes", name="prod") == 14 * GIB)
    assert agent.metric("workload_resident_bytes", name="prod") // GIB == 2
    open_drm_file(host.kernel, batch, 5, 2, "drm-resident-vram:\t9216 MiB")
    pci_device(host.kernel, "0000:c5:00.0", "0x1002", "amdgpu", vram_gib=24, used_gib=23)
    assert batch.wait(30) == -signal.SIGTERM


def test_a_workload_over_its_gpu_limit_is_reported_and_goes_only_when_asked_and_sharing(host, nvidia, start_agent):
    nvidia.cards(80, 80)
    greedy = host.workload("greedy", priority="critical", gpuMemoryLimit="10 GiB")
    spared = {
        "protected": host.workload("protected", gpuMemoryLimit="10Gi", evictionProtection=True),
        "vllm": host.workload("vllm", gpuMemoryLimit="10Gi", runtime="vllm"),
        "within": host.workload("within", gpuMemoryLimit="11Gi", priority="batch"),
        "alone": host.workload("alone", gpuMemoryLimit="10Gi"),
    }
    for name, process in (spared | {"greedy": greedy}).items():
        nvidia.hold(process, 11, gpu=int(name == "alone"))
    agent = start_agent(*host.flags, "--eviction-enabled", env=nvidia.env)
    until(
        lambda: [line for line in agent.logs("note") if "greedy" in line["message"] and "10.0 GiB" in line["message"]]
    )
    assert [agent.metric("workload_over_gpu_limit", name=name) for name in ("greedy", "within")] == [1, 0]
    agent.stop()
    assert greedy.poll() is None

    agent = start_agent(*host.flags, "--eviction-enabled", "--enforce-gpu-limits", env=nvidia.env)
    assert greedy.wait(30) == -signal.SIGTERM
    until(lambda: agent.logs("block_lifted"))
    again = host.respawn("greedy")
    nvidia.hold(again, 11)
    assert again.wait(30) == -signal.SIGTERM
    until(lambda: [block["waiting_for"] for block in agent.status()["blocks"]] == ["gpu_limit"])
    assert [process.poll() for process in spared.values()] == [None] * 4


@pytest.fixture
def on_gpu(node, host, nvidia):
    """Gives a pod a process that holds so many GiB."""
    nvidia.cards(40)

    def on_gpu(pod, gib):
        process = host.run()
        node.kernel.put_in_cgroup(process.pid, f"/kubepods/pod{uid(pod)}/0123abcd")
        nvidia.hold(process, gib)
        return process

    return on_gpu


def test_in_a_cluster_the_conditions_name_the_gpu(node, nvidia, on_gpu, start_agent):
    prod = node.service("prod", 1, priority="high")
    on_gpu(prod, 31)
    on_gpu(node.service("batch", 1, priority="batch"), 7)
    start_agent(*node.flags, *DEFENDED, "--max-evictions=1", env=nvidia.env)
    assert "on GPU 0 fell below 10%" in node.await_shown(prod, "Critical")["message"]
    assert "to free memory on GPU 0" in node.await_shown("batch", "Evicted")["message"]


def test_in_a_cluster_the_gpu_limit_is_the_services_or_an_annotation(node, nvidia, on_gpu, start_agent):
    on_gpu(node.service("llmkube", 1, gpuSharing={"mode": "shared", "memoryLimitGiB": 4}), 5)
    on_gpu(node.pod("plain", 1, annotations={"gpu-memory-limit": "4Gi"}), 5)
    node.declare_service("exposed")
    labels = {"inference.llmkube.dev/service": "exposed"}
    exposed = node.deployment("exposed", 1, labels=labels, annotations={"gpu-memory-limit": "4Gi"})
    on_gpu(exposed, 6)
    on_gpu(node.pod("neighbour", 1), 1)
    agent = start_agent(
        *node.flags, "--eviction-enabled", "--enforce-gpu-limits", "--recovery-period=1h", env=nvidia.env
    )
    until(lambda: {line["name"] for line in agent.logs("evicted")} == {"llmkube", "plain"})
    until(lambda: agent.metric("workload_over_gpu_limit", name="exposed") == 1)
    agent.await_steps()
    assert node.is_untouched(exposed)


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--gpu-memory-critical=30%", "--gpu-memory-warning=20%"], "(30%) is above its warning threshold"),
        (["--gpu-memory-critical=10"], "did you mean 10%?"),
        (["--no-gpu", "--enforce-gpu-limits"], "need --gpu"),
        (["--last-resort=15%"], "the last resort (15%) is above the critical threshold"),
    ],
)
def test_settings_that_cannot_work_are_refused(flags, cause):
    assert cause in refusal("run", *flags)


def test_a_gpu_limit_with_no_unit_is_refused(host):
    host.declare("chat", gpuMemoryLimit=24)
    assert "gpuMemoryLimit: '24' is 24 bytes" in refusal("run", *host.flags)
