"""What the agent's own token can and cannot do under the admission policies."""

import secrets
from dataclasses import fields

import pytest

from agent.kube.api import MERGE_PATCH, SERVICES_VERSION, STRATEGIC_PATCH, ApiError, path
from agent.kube.hold_pod import hold_pod
from agent.kube.options import Options
from agent.policy.ledger import Block
from agent.policy.workload import Workload
from tests.chart.helm import EVICTION_ON, settings_from, variables
from tests.chart.release import Release
from tests.rig.node import Node
from tests.rig.waiting import until

MANAGED = {"watchdog.llmkube.dev/managed": "true"}
HOLD = {"watchdog.llmkube.dev/hold": "true"}
PRESSURE = {"type": "MemoryPressure", "status": "True", "reason": "Warning"}
READY = {"type": "Ready", "status": "True"}
OWN_NODE = object()


class Agent:
    """Each attempt is a server-side dry run, which passes through admission. It returns the refusal, or None."""

    def __init__(self, release):
        self.admin, self.api = release.cluster.api, release.agent_api()
        self.namespace, self.node = release.namespace, release.node.name
        self.settings = settings_from(variables(release.agent_pod()["spec"]) | {"WATCHDOG_NODE_NAME": self.node})

    def attempt(self, method, where, body=None, content_type="application/json"):
        try:
            self.api.request(method, where, body, content_type=content_type, query={"dryRun": "All"})
        except ApiError as error:
            return str(error)
        return None

    def new_pod(self, labels=MANAGED, node=OWN_NODE):
        """Made by an administrator. Returns its path."""
        name = f"pod-{secrets.token_hex(4)}"
        spec = {"nodeName": self.node if node is OWN_NODE else node, "containers": [{"name": "a", "image": "a"}]}
        pod = {"metadata": {"name": name, "labels": labels}, "spec": spec | {"schedulerName": "none"}}
        self.admin.request("POST", path("v1", "pods", self.namespace), pod)
        where = path("v1", "pods", self.namespace, name)
        self.admin.request("PATCH", f"{where}/status", {"status": {"conditions": [READY]}}, content_type=MERGE_PATCH)
        return where

    def patch_status(self, pod, patch):
        return self.attempt("PATCH", f"{pod}/status", patch, STRATEGIC_PATCH)

    def evict(self, pod):
        eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": pod.rpartition("/")[2]}}
        return self.attempt("POST", f"{pod}/eviction", eviction)

    def create(self, pod):
        return self.attempt("POST", path("v1", "pods", self.namespace), pod)

    def hold(self):
        """As the agent makes it."""
        options = Options(**{field.name: getattr(self.settings, field.name) for field in fields(Options)})
        victim = Workload(key="uid", name="batch", namespace="models")
        block = Block(id="1", victim=victim, at=0, enforced_since=0)
        return hold_pod(block, None, {"matchLabels": {"app": "batch"}}, 0, None, options)


def refused(answer, words):
    return answer is not None and "ValidatingAdmissionPolicy" in answer and words in answer


@pytest.fixture(scope="module")
def agent(cluster, tmp_path_factory):
    node = Node(cluster, "default", tmp_path_factory.mktemp("node"))
    node.close()  # These pods need no kubelet.
    with Release(node) as release:
        release.install(EVICTION_ON)
        agent = Agent(release)
        foreign = agent.new_pod(node="another")
        stray = agent.hold()
        stray["spec"]["nodeName"] = "another"
        attempts = (
            lambda: agent.patch_status(foreign, {"status": {"conditions": [PRESSURE]}}),
            lambda: agent.evict(foreign),
            lambda: agent.create(stray),
            lambda: agent.attempt("DELETE", foreign),
        )
        until(lambda: all(refused(attempt(), "") for attempt in attempts), "the policies to take effect")
        yield agent


def test_it_writes_its_condition_on_its_own_node_only(agent):
    patch = {"status": {"conditions": [PRESSURE]}}
    assert agent.patch_status(agent.new_pod(), patch) is None
    assert refused(agent.patch_status(agent.new_pod(node="another"), patch), "own node")
    assert refused(agent.patch_status(agent.new_pod(node=None), patch), "own node")


@pytest.mark.parametrize(
    ("patch", "words"),
    [
        ({"status": {"conditions": [READY | {"status": "False"}]}}, "only the MemoryPressure"),
        ({"status": {"conditions": [{"type": "Ready", "$patch": "delete"}]}}, "only the MemoryPressure"),
        ({"status": {"phase": "Failed"}}, "only the MemoryPressure"),
        ({"status": {"podIP": "192.0.2.9"}}, "only the MemoryPressure"),
        ({"metadata": {"labels": {"app": "other"}}}, "metadata"),
        ({"metadata": {"annotations": {"watchdog.llmkube.dev/priority": "batch"}}}, "metadata"),
        ({"metadata": {"finalizers": ["example.com/stay"]}}, "metadata"),
    ],
)
def test_it_changes_nothing_else_of_a_pod(agent, patch, words):
    assert refused(agent.patch_status(agent.new_pod(), patch), words)


@pytest.mark.usefixtures("new_node")  # for the CRD
def test_it_changes_nothing_else_of_a_service(cluster, agent):
    services = path(SERVICES_VERSION, "inferenceservices", agent.namespace)
    service = {"apiVersion": SERVICES_VERSION, "kind": "InferenceService", "metadata": {"name": "chat"}}
    cluster.api.request("POST", services, service | {"spec": {"modelRef": "chat"}})

    def write(**status):
        return agent.attempt("PATCH", f"{services}/chat/status", {"status": status}, MERGE_PATCH)

    assert write(conditions=[PRESSURE]) is None
    cluster.api.request(
        "PATCH", f"{services}/chat/status", {"status": {"conditions": [READY]}}, content_type=MERGE_PATCH
    )
    assert write(conditions=[READY, PRESSURE]) is None
    assert refused(write(conditions=[PRESSURE]), "only the MemoryPressure")
    assert refused(write(phase="Failed"), "only the MemoryPressure")


def test_it_evicts_only_managed_pods_on_its_own_node_or_on_none(agent):
    allowed = agent.new_pod(), agent.new_pod({"inference.llmkube.dev/service": "chat"}), agent.new_pod(node=None)
    foreign, unmanaged = agent.new_pod(node="another"), agent.new_pod({})
    # The policy reads pods from the API server's cache, which has the others once it has the last.
    until(lambda: refused(agent.evict(unmanaged), "only managed pods"), "the refusal")
    assert refused(agent.evict(foreign), "own node")
    assert [agent.evict(pod) for pod in allowed] == [None] * 3


def test_it_deletes_only_its_own_holds(agent):
    assert agent.attempt("DELETE", agent.new_pod(HOLD)) is None
    assert refused(agent.attempt("DELETE", agent.new_pod(HOLD, node="another")), "only hold pods on its own node")
    assert refused(agent.attempt("DELETE", agent.new_pod()), "only hold pods on its own node")


def test_it_creates_a_hold(agent):
    assert agent.create(agent.hold()) is None


@pytest.mark.parametrize(
    ("part", "change", "words"),
    [
        ("metadata", {"name": "web"}, "named and labelled"),
        ("metadata", {"labels": HOLD | {"app": "web"}}, "named and labelled"),
        ("spec", {"nodeName": "another"}, "own node"),
        ("spec", {"hostPID": True}, "no volume"),
        ("spec", {"hostNetwork": True}, "no volume"),
        ("spec", {"volumes": [{"name": "a", "emptyDir": {}}]}, "no volume"),
        ("spec", {"automountServiceAccountToken": True}, "no volume"),
        ("spec", {"serviceAccountName": "llmkube-watchdog"}, "no volume"),
        ("spec", {"initContainers": [{"name": "a", "image": "a"}]}, "no volume"),
        ("spec", {"securityContext": {"runAsUser": 0}}, "unprivileged"),
        ("spec", {"activeDeadlineSeconds": None}, "deadline"),
        ("spec", {"priorityClassName": "system-node-critical"}, "PriorityClass"),
        ("term", {"topologyKey": "topology.kubernetes.io/zone"}, "own node only"),
        ("container", {"image": "other:1"}, "only sleep"),
        ("container", {"command": ["sh"]}, "only sleep"),
        ("container", {"envFrom": [{"secretRef": {"name": "a"}}]}, "only sleep"),
        ("container", {"livenessProbe": {"exec": {"command": ["true"]}}}, "only sleep"),
        ("container", {"resources": {"limits": {"nvidia.com/gpu": "1"}}}, "no device"),
        ("container", {"securityContext": {"capabilities": {"add": ["SYS_ADMIN"]}}}, "unprivileged"),
    ],
)
def test_it_creates_nothing_but_a_harmless_hold(agent, part, change, words):
    pod = agent.hold()
    (term,) = pod["spec"]["affinity"]["podAntiAffinity"]["requiredDuringSchedulingIgnoredDuringExecution"]
    (pod | {"container": pod["spec"]["containers"][0], "term": term})[part].update(change)
    assert refused(agent.create(pod), words)


def test_others_are_not_confined(cluster, agent):
    pod = agent.new_pod({}, node="another")
    name = pod.rpartition("/")[2]
    eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": name}}
    until(lambda: refused(agent.evict(pod), ""), "the refusal")
    assert cluster.api.request("POST", f"{pod}/eviction", eviction)["status"] == "Success"
