import json

from tests.rig.command import command


def pod(name, labels, annotations=None, **container):
    metadata = {"name": name, "labels": labels, "annotations": annotations or {}}
    spec = {"nodeName": "node", "containers": [{"name": "main", "image": "server"} | container]}
    return {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec}


def model(priority, gib):
    resources = {"requests": {"memory": "1Gi"}, "limits": {"memory": f"{gib}Gi"}}
    labels, annotations = {"watchdog.llmkube.dev/managed": "true"}, {"watchdog.llmkube.dev/priority": priority}
    return pod(priority, labels, annotations, resources=resources)


def kernels_first(pods, *flags):
    done = command("qos", "-f", "-", "-o", "json", *flags, stdin=json.dumps({"kind": "List", "items": pods}))
    models = [item for item in json.loads(done.stdout) if item["name"] != "agent"]
    return min(models, key=lambda item: item["kernel_rank"])["name"]


def test_qos_shows_the_kernels_order_under_the_backstop():
    def agent(*names):
        variables = [{"name": f"WATCHDOG_{name}", "value": "true"} for name in ("KERNEL_BACKSTOP", *names)]
        return pod("agent", {"app.kubernetes.io/name": "llmkube-watchdog"}, env=variables)

    models = [model("critical", 50), model("batch", 5)]
    assert kernels_first(models) == kernels_first([*models, agent()]) == "critical"
    assert kernels_first(models, "--kernel-backstop") == kernels_first([*models, agent("EVICTION_ENABLED")]) == "batch"
