"""A model of PodDisruptionBudgets, with the default policy for pods that are not Ready."""

from dataclasses import dataclass

from agent.kube.objects import condition, is_running


def is_ready(pod):
    return is_running(pod) and condition(pod, "Ready").get("status") == "True"


@dataclass(frozen=True)
class DisruptionBudget:
    apps: tuple[str, ...]
    min_available: int  # on this node. It may be 0, since the workloads have Ready pods on other nodes too

    def covers(self, pod):
        return pod["metadata"]["labels"].get("app") in self.apps

    def spare(self, pods):
        """Negative while too few are Ready."""
        return sum(self.covers(pod) and is_ready(pod) for pod in pods) - self.min_available

    def as_json(self, pods):
        selector = {"matchExpressions": [{"key": "app", "operator": "In", "values": self.apps}]}
        return {"spec": {"selector": selector}, "status": {"disruptionsAllowed": max(0, self.spare(pods))}}


def refusing(budgets, pod, pods):
    """Those that refuse its eviction. The API server refuses any pod that has more than one."""
    covering = [budget for budget in budgets if budget.covers(pod) and is_running(pod)]
    return [budget for budget in covering if len(covering) > 1 or budget.spare(pods) < is_ready(pod)]


def allow_in_turn(budgets, victims, pods):
    for victim in victims:
        if refusing(budgets, victim, pods):
            return False
        pods = [pod for pod in pods if pod is not victim]
    return True
