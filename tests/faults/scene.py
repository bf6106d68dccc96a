"""One incident, and the promises that hold at its end whatever went wrong on the way."""

import json

from agent.kube.objects import uid
from tests.rig.waiting import until


def is_eviction(request):
    """Not the kind that only has a waiting replacement made anew."""
    return request.url.endswith("/eviction") and b"gracePeriodSeconds" in request.body


def is_new_hold(request):
    return request.method == "POST" and request.url.endswith("/pods")


def is_pod_list(request):
    return not request.is_watch and "nodeName" in request.url


def is_pod_watch(request):
    return request.is_watch and "nodeName" in request.url


class Scene:
    """`batch` is the right victim. `guarded` would go first but for its protection, and `prod` would go next."""

    def __init__(self, node, proxy, start_agent):
        self.node, self.proxy, self._start_agent = node, proxy, start_agent
        policy = {"priority": "batch", "eviction-protection": "true"}
        self.guarded = node.pod("guarded", 20, annotations=policy)
        self.prod = node.pod("prod", 20, annotations={"priority": "critical"})
        self.batch = node.service("batch", 8, priority="low")

    def start(self, *flags, user=None):
        cluster = self.node.cluster
        kubeconfig = cluster.write_kubeconfig(
            f"{self.node.name}.conf", user or {"token": cluster.token}, self.proxy.url
        )
        return self._start_agent(*self.node.flags, f"--kubeconfig={kubeconfig}", "--eviction-enabled", *flags)

    def start_calm(self, *flags, **options):
        agent = self.start(*flags, **options)
        agent.await_workloads(3)
        self.node.await_shown("batch", "Normal")
        return agent

    def squeeze(self):
        """Critical. Without `batch` it is Warning, so the block stays."""
        self.node.squeeze(3)

    def evicted(self):
        """The UID in each eviction that the server accepted."""
        accepted = (each for each in self.proxy.requests if is_eviction(each) and each.status == 201)
        return [json.loads(each.body)["deleteOptions"]["preconditions"]["uid"] for each in accepted]

    def assert_holds_fire(self, agent, reason):
        """It goes on sampling and reporting, says why it does nothing, and does not ask to be restarted."""
        agent.await_skip(reason)
        assert agent.metric("memory_pressure_level") == 2
        assert agent.get("/healthz")[0] == 200
        assert self.evicted() == []

    def await_block(self):
        until(self.evicted, "the eviction", 60)
        self.node.await_shown("batch", "Evicted")
        assert len(self.node.holds()) == 1

    def assert_ends_well(self, *agents, counted=1):
        node = self.node
        node.outsider = -10
        until(lambda: not node.holds(), "the hold to go", 60)
        until(lambda: node.running("batch"), "the replacement", 60)
        node.await_shown("batch", "Normal")
        for agent in agents:
            until(lambda agent=agent: agent.status()["ready"] and not agent.status()["blocks"], "the agent to recover")
        assert self.evicted() == [uid(self.batch)]
        assert sum(agent.metric("evictions_total") for agent in agents) == counted
        assert node.is_untouched(self.guarded)
        assert node.is_untouched(self.prod)
