"""What a pod's annotations declare, beside its InferenceService."""

import pytest

from tests.rig.waiting import until

SERVICE_LABEL = "inference.llmkube.dev/service"


@pytest.mark.parametrize(
    ("spec", "annotations", "expected"),
    [
        ({"priority": "batch"}, {"eviction-protection": "true"}, ("batch", "protected")),
        ({"priority": "batch"}, {"priority": "critical"}, ("critical", None)),
        ({"evictionProtection": True}, {"eviction-protection": "false", "priority": "batch"}, ("normal", "protected")),
        ({"runtime": "vllm"}, {"runtime": "llamacpp"}, ("normal", "runtime_ineligible")),
    ],
)
def test_annotations_on_a_services_pod_protect_it_and_never_expose_it(node, start_agent, spec, annotations, expected):
    node.declare_service("chat", **spec)
    pod = node.deployment("chat", 30, labels={SERVICE_LABEL: "chat"}, annotations=annotations)
    node.pod("other", 28)
    agent = start_agent(*node.flags, "--eviction-enabled")
    assert until(lambda: agent.logs("evicted"))[0]["name"] == "other"
    assert (agent.workloads()["chat"]["priority"], agent.workloads()["chat"]["spared"]) == expected
    assert node.is_untouched(pod)
