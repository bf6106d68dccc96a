"""A release of the chart on the test control plane."""

import secrets

from agent.kube.api import Api, path
from tests.chart.helm import CHART, helm
from tests.rig.waiting import until


class Release:
    """Its agents are scheduled to `node` alone, which exists only as an object: nothing runs them."""

    def __init__(self, cluster, name="llmkube-watchdog", namespace=None):
        self.cluster, self.name = cluster, name
        self.namespace = namespace or cluster.new_namespace()
        self.node = f"node-{secrets.token_hex(4)}"
        self._where = (f"--kubeconfig={cluster.kubeconfig}", f"--namespace={self.namespace}")

    def __enter__(self):
        labels = {"kubernetes.io/hostname": self.node, "kubernetes.io/os": "linux", "release": self.node}
        room = {"cpu": "4", "memory": "16Gi", "pods": "110"}
        node = {
            "metadata": {"name": self.node, "labels": labels},
            "spec": {"taints": [{"key": "nvidia.com/gpu", "effect": "NoSchedule"}]},
            "status": {"capacity": room, "allocatable": room},
        }
        self.cluster.api.request("POST", path("v1", "nodes"), node)
        return self

    def __exit__(self, *_):
        self.uninstall()
        self.cluster.api.request("DELETE", path("v1", "nodes", name=self.node))
        self.cluster.kubectl("delete", "pods", "--all", "--force", f"--namespace={self.namespace}")

    def install(self, *args):
        """Or upgrades. Returns the notes."""
        only_here = f"--set=nodeSelector.release={self.node}"
        return helm("upgrade", "--install", self.name, CHART, *self._where, only_here, *args)

    def uninstall(self):
        helm("uninstall", self.name, "--ignore-not-found", *self._where)

    def agent_pod(self):
        def scheduled():
            pods = self.cluster.api.items(
                path("v1", "pods", self.namespace),
                labelSelector="app.kubernetes.io/name=llmkube-watchdog",
                fieldSelector=f"spec.nodeName={self.node}",
            )
            return next(pods, None)

        return until(scheduled, "the agent's pod")

    def agent_kubeconfig(self):
        """With a token bound to the agent's pod, as the kubelet would mount."""
        pod = self.agent_pod()
        bound = {"apiVersion": "v1", "kind": "Pod", "name": pod["metadata"]["name"]}
        where = path("v1", "serviceaccounts", self.namespace, pod["spec"]["serviceAccountName"], "token")
        token = self.cluster.api.request("POST", where, {"spec": {"boundObjectRef": bound}})["status"]["token"]
        return self.cluster.write_kubeconfig(f"{self.node}.conf", {"token": token})

    def agent_api(self):
        return Api(str(self.agent_kubeconfig()))
