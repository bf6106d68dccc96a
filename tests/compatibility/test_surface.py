"""What other programs may rely on. A line in `surface/` is a promise: add new ones, and never change or remove one."""

import argparse
import json
import re
import shutil
from pathlib import Path

import pytest
import yaml

from agent.cli.main import COMMANDS, build_parser
from agent.declared import pods
from agent.kube.events import REASONS
from agent.kube.history import LABEL as HISTORY_LABEL
from agent.kube.hold_pod import NAME_LABEL, NAMESPACE_LABEL, RECORD_ANNOTATION, WORKLOAD_LABEL
from agent.kube.wanted_conditions import REASONS_BEST_FIRST, TYPE
from agent.policy.reasons import Wait
from agent.report.changes import Kind
from agent.settings import Match, Settings, WorkloadSettings
from tests.rig.agent import PREFIX
from tests.rig.command import command
from tests.rig.gpus import needs_host_pids
from tests.rig.stand_ins import agent_pod, own_address
from tests.rig.waiting import until

ROOT = Path(__file__).parents[2]
SAMPLES = ROOT / "tests" / "capacity" / "samples"


def check(name, lines):
    promised = set((Path(__file__).parent / "surface" / f"{name}.txt").read_text().splitlines())
    assert not promised - set(lines), "released, and now missing"
    assert not set(lines) - promised, f"new: add to surface/{name}.txt"


def paths(value, prefix):
    if isinstance(value, list):
        return {path for each in value for path in paths(each, prefix + "[]")}
    if isinstance(value, dict):
        return {path for key, each in value.items() for path in (f"{prefix}.{key}", *paths(each, f"{prefix}.{key}"))}
    return set()


def output(*args):
    done = command(*args, "-o", "json")
    assert done.returncode in (0, 1), done.stderr
    return json.loads(done.stdout)


def flags(parser, name):
    for action in parser._actions:
        yield from (f"{name} {flag}".strip() for flag in action.option_strings)
        if isinstance(action, argparse._SubParsersAction):
            for word, child in action.choices.items():
                yield from flags(child, f"{name} {word}")


def test_flags():
    check("flags", {line for name in COMMANDS for line in flags(build_parser([name]), "")})


def test_settings_and_their_defaults_are_pinned_and_documented():
    fields = [(model, *field) for model in (Settings, WorkloadSettings, Match) for field in model.model_fields.items()]
    check("settings", [f"{model.__name__}.{name} = '{field.default}'" for model, name, field in fields])
    documented = re.findall(r"^\| `--([a-z-]+)`", (ROOT / "docs" / "settings.md").read_text(), re.MULTILINE)
    assert {flag.replace("-", "_") for flag in documented} == Settings.model_fields.keys() - {"workloads"}


def test_names():
    names = {
        "label": (
            *(pods.SERVICE_LABEL, pods.MANAGED_LABEL, "=".join(pods.AGENT_LABEL)),
            *(pods.HOLD_LABEL, WORKLOAD_LABEL, NAME_LABEL, NAMESPACE_LABEL, HISTORY_LABEL),
        ),
        "annotation": (RECORD_ANNOTATION, *(pods.PREFIX + each for each in pods.ANNOTATIONS)),
        f"condition {TYPE}": REASONS_BEST_FIRST,
        "event": REASONS.values(),
        "log": Kind,
        "waiting_for": Wait,
    }
    check("names", [f"{kind} {name}" for kind, each in names.items() for name in each])


def test_chart_values():
    check("chart", paths(yaml.safe_load((ROOT / "charts/llmkube-watchdog/values.yaml").read_text()), ""))


@needs_host_pids
def test_metrics_routes_and_status(host, nvidia, start_agent):
    nvidia.cards(40)
    nvidia.hold(host.run(), 1)
    for name in ("a", "b", "c"):
        nvidia.hold(host.workload(name, gpuMemoryLimit="2Gi"), 1)
    host.kernel.stall(0)
    agent = start_agent(*host.flags, "--eviction-enabled", "--recovery-period=1h", "--max-evictions=1", env=nvidia.env)
    host.kernel.memory(0.05)
    until(lambda: agent.status()["at_critical"]["skip"] == "rate_limited" and agent.metric("workload_gpu_bytes"))
    series = {(each.name, *sorted(each.labels)) for each in agent.samples() if each.name.startswith(PREFIX)}
    reasons = [f"reason {each.labels['reason']}" for each in agent.samples() if "reason" in each.labels]
    routes = [f"route {route}" for route in agent.get("/")[1].split() if agent.get(route)[0] == 200]
    check("agent", [*map(" ".join, series), *reasons, *routes, *paths(output("status", "--url", agent.url), "status")])
    documented = re.findall(r"^\| `([a-z_]+)`", (ROOT / "docs" / "metrics.md").read_text(), re.MULTILINE)
    assert {PREFIX + name for name in documented} == {name for name, *_ in series}


def test_json_of_the_offline_commands():
    record = ROOT / "tests" / "formats" / "record-v1.jsonl"
    commands = {
        "estimate": ("capacity", "estimate", "--provider=karpenter", "--instance-type=m5.large", "--fits=1Gi"),
        "nodepools": ("capacity", "nodepools", "-f", SAMPLES / "nodepools.yaml"),
        "qos": ("qos", "-f", SAMPLES / "workloads.yaml"),
        "replay": ("replay", record, "--max-evictions=0"),
        "doctor": ("doctor", "--port=0"),
    }
    check("offline", [path for name, args in commands.items() for path in paths(output(*args), name)])


def test_json_of_the_history(tmp_path):
    shutil.copy(ROOT / "tests" / "formats" / "history-v1.json", tmp_path / "history.json")
    check("history", paths(output("history", f"--state-dir={tmp_path}"), "history"))


@pytest.mark.skipif(not own_address(), reason="the pod proxy needs an address that is not loopback")
def test_json_of_the_cluster_commands(cluster, node, start_agent):
    node.pod("unmanaged", 1, labels={})
    agent = start_agent(*node.flags, f"--bind-address={own_address()}")
    agent_pod(cluster.api, node.namespace, node.name, agent.port)
    kubeconfig = f"--kubeconfig={cluster.kubeconfig}"
    statuses = paths(output("status", "--cluster", "-n", node.namespace, kubeconfig), "status --cluster")
    check("cluster", statuses | paths(output("capacity", "nodes", kubeconfig), "nodes"))
