"""Which pods are workloads, and under what policy."""

from agent.kube.api import path
from agent.kube.services import MAX_WATCHES
from tests.rig.waiting import until


def test_policy_as_people_write_it_and_doubt_protects(node, start_agent):
    cases = {
        "shouted": ({"priority": " BATCH ", "eviction-protection": "False", "runtime": "Llama.cpp"}, "batch", None),
        "yes": ({"eviction-protection": "Yes"}, "normal", "protected"),
        "garbled": ({"eviction-protection": "ture"}, "normal", "protected"),
        "misspelt": ({"eviction-protecton": "true"}, "normal", "protected"),
        "urgent": ({"priority": "urgent"}, "normal", "protected"),
        "milli": ({"device-memory": "512m"}, "normal", None),
        "other": ({"runtime": "vllm"}, "normal", "runtime_ineligible"),
    }
    for name, (annotations, _, _) in cases.items():
        node.pod(name, 1, wait=False, annotations=annotations)
    node.pod("daemon", 1, containers=[{"name": "main", "image": "docker.io/ollama/ollama:0.12"}])
    agent = start_agent(*node.flags)
    agent.await_workloads(len(cases) + 1)
    found = {name: (each["priority"], each["spared"]) for name, each in agent.workloads().items()}
    assert found == {name: case[1:] for name, case in cases.items()} | {"daemon": ("normal", "runtime_ineligible")}
    notes = " ".join(entry["message"] for entry in agent.logs("note"))
    for cause in ("'ture'", "did you mean eviction-protection", "'urgent'", "512Mi"):
        assert cause in notes


def test_only_this_nodes_pods_in_the_chosen_namespace_count(node, new_node, start_agent, cluster):
    node.deployment("here", 1)
    new_node().pod("there", 1)
    node.pod("unlabelled", 1, labels={})
    assert list(start_agent(*node.flags).workloads()) == ["here"]
    assert list(start_agent(*node.flags, f"--namespace={cluster.new_namespace()}").workloads()) == []


def test_a_daemonset_pod_is_never_a_victim(node, start_agent):
    spec = {
        "selector": {"matchLabels": {"app": "ds"}},
        "template": node.template("ds", 50, annotations={"priority": "batch"}),
    }
    node.api.request("POST", path("apps/v1", "daemonsets", node.namespace), {"metadata": {"name": "ds"}, "spec": spec})
    (daemon,) = node.await_running("ds")
    node.pod("model", 8)
    agent = start_agent(*node.flags, "--eviction-enabled")
    assert until(lambda: agent.logs("evicted"))[0]["name"] == "model"
    assert node.is_untouched(daemon)


def test_a_services_policy_is_followed_live_even_past_the_number_of_watches(node, start_agent):
    names = [f"model-{index}" for index in range(MAX_WATCHES + 2)]
    for name in names:
        node.declare_service(name)
        node.pod(name, 1, wait=False, labels={"inference.llmkube.dev/service": name}, annotations={"priority": "batch"})
    agent = start_agent(*node.flags)
    agent.await_workloads(len(names))
    assert {each["priority"] for each in agent.workloads().values()} == {"normal"}
    for name in names:
        node.patch(node.service_path(name), {"spec": {"evictionProtection": True}})
    until(lambda: all(each["protected"] for each in agent.workloads().values()))


def test_only_a_pod_that_runs_ollama_is_taken_for_its_daemon(node, start_agent):
    cases = {
        "url": ({"args": ["--upstream", "http://ollama:11434"]}, None),
        "path": ({"args": ["-m", "/models/ollama/blobs/sha256-0", "--alias", "ollama"]}, None),
        "registry": ({"image": "registry.example/ollama/exporter:1"}, None),
        "digest": ({"image": "registry.example:5000/mirror/ollama@sha256:" + "0" * 64}, "ollama"),
        "command": ({"command": ["/bin/ollama"], "args": ["serve"]}, "ollama"),
        "script": ({"command": ["sh", "-c", "sleep 1;ollama serve& wait"]}, "ollama"),
    }
    for name, (container, _) in cases.items():
        node.pod(name, 1, wait=False, containers=[{"name": "main", "image": "server"} | container])
    agent = start_agent(*node.flags)
    agent.await_workloads(len(cases))
    found = {name: workload["runtime"] for name, workload in agent.workloads().items()}
    assert found == {name: runtime for name, (_, runtime) in cases.items()}
