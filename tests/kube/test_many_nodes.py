"""One InferenceService with replicas on many nodes."""

from agent.kube.objects import pod_path
from agent.kube.wanted_conditions import MAX_NAMED_NODES
from tests.rig.proxy import Proxy
from tests.rig.waiting import until

SERVICE = {"inference.llmkube.dev/service": "chat"}


def replica(node, name):
    return node.pod(name, 1, labels=SERVICE, nodeName=node.name)


def test_an_agent_reads_no_pod_of_a_calm_node_and_manage_adds_no_watch(node, new_node, start_agent):
    node.declare_service("chat")
    replica(node, "here")
    replica(new_node(), "elsewhere")
    node.deployment("selected", 1, labels={})
    proxy = Proxy(node.cluster)
    try:
        kubeconfig = node.cluster.write_kubeconfig(f"{node.name}.conf", {"token": node.cluster.token}, proxy.url)
        start_agent(*node.flags, f"--kubeconfig={kubeconfig}", "--manage=app=selected", "--manage=tier")
        for available, reason in ((3, "Critical"), (30, "Normal")):
            node.squeeze(available)
            node.await_shown("chat", reason)
    finally:
        proxy.close()
    lists = [request.url for request in proxy.requests if "/pods?" in request.url]
    assert lists
    assert all(node.name in url for url in lists)
    watched = {request.url.partition("?")[0].rpartition("/")[2] for request in proxy.requests if request.is_watch}
    assert watched == {"pods", "inferenceservices"}
    assert not any("labelSelector" in request.url for request in proxy.requests if request.is_watch)


def test_the_condition_follows_the_worst_node_as_each_recovers_or_dies(new_node, start_agent):
    nodes = [new_node() for _ in range(MAX_NAMED_NODES + 1)]
    nodes[0].declare_service("chat")
    pods = {node.name: replica(node, node.name) for node in nodes}
    agents = {node.name: start_agent(*node.flags) for node in nodes}
    for node in nodes:
        node.squeeze(10)

    def named():
        message = nodes[0].shown("chat").get("message", "")
        return sorted((node for node in nodes if node.name in message), key=lambda node: message.index(node.name))

    until(lambda: len(named()) == MAX_NAMED_NODES)
    since = nodes[0].shown("chat")["lastTransitionTime"]
    nodes[0].squeeze(3)
    until(lambda: named()[0] is nodes[0] and nodes[0].shown("chat")["reason"] == "Critical")
    nodes[0].squeeze(30)
    until(lambda: set(named()) == set(nodes[1:]), "the node that was left out to add itself")
    for node in nodes[1:-1]:
        node.squeeze(30)
    until(lambda: named() == nodes[-1:])
    assert nodes[0].shown("chat")["lastTransitionTime"] == since

    agents[nodes[-1].name].kill()
    nodes[0].api.request("DELETE", pod_path(pods[nodes[-1].name]))
    replica(nodes[0], "replacement")
    nodes[0].await_shown("chat", "Normal")
