import json

from tests.rig.command import command
from tests.rig.gpus import needs_host_pids


def suggested(*flags, **options):
    findings = json.loads(command("doctor", *flags, "--port=0", "-o", "json", **options).stdout)["findings"]
    advice = [finding["fix"] for finding in findings if finding["verdict"] == "tip"]
    return {text.split()[0].rstrip(",") for text in advice if text.startswith("--")}


@needs_host_pids
def test_each_opt_in_is_suggested_where_it_would_help_and_not_once_it_is_on(host, nvidia, tmp_path):
    nvidia.cards(40)
    assert suggested(*host.flags, env=nvidia.env) == set()
    nvidia.hold(host.workload("prod", priority="high"), 10)
    nvidia.hold(host.workload("batch", gpuMemoryLimit="20Gi"), 10)
    host.kernel.stall(5)
    defaults = {"--kernel-backstop", "--evict-ahead"}
    switches = {"--evict-on-thrashing", "--enforce-gpu-limits"}
    values = {"--gpu-memory-critical": "10%", "--state-dir": tmp_path, "--record-dir": tmp_path, "--on-event": "true"}
    flags = (*host.flags, "--eviction-enabled")
    assert suggested(*flags, env=nvidia.env) == switches | values.keys()
    assert suggested(*flags, *(f"{flag}=false" for flag in defaults), env=nvidia.env) >= defaults
    assert suggested(*flags, *switches, *(f"{flag}={value}" for flag, value in values.items()), env=nvidia.env) == set()


def test_respect_requests_is_suggested_for_a_victim_within_its_request(node):
    node.pod("prod", 20, annotations={"priority": "high"})
    node.pod("batch", 2, containers=[{"name": "main", "image": "server", "resources": {"requests": {"memory": "4Gi"}}}])
    assert "--respect-requests" in suggested(*node.flags)


def test_help_begins_with_what_everybody_needs():
    text = command("run", "--help").stdout
    assert text.index("--eviction-enabled [") < text.index("choosing a victim") < text.index("--hold-ttl")
