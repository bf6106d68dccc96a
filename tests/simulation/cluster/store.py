"""A model of the API server: the objects, their watches, and the requests that the agent makes."""

import json
from functools import cache

from agent.kube.objects import format_time, is_terminating, phase
from tests.simulation.cluster.disruption_budgets import refusing

POD, SERVICE, REPLICA_SET = "pods", "inferenceservices", "replicasets"
OK = 200, b"{}"


def refusal(code, reason, message="", **details):
    return code, json.dumps({"code": code, "reason": reason, "message": message or reason, "details": details}).encode()


@cache
def selection(plural, namespace, fields="", labels=""):
    """A test of whether an object belongs in a list or a watch."""
    field, _, value = fields.partition("=")
    pairs = {tuple(term.split("=")) for term in labels.split(",") if term}

    def selects(each):
        metadata = each["metadata"]
        node = each["spec"].get("nodeName", "")
        found = {"": "", "metadata.name": metadata["name"], "spec.nodeName": node, "status.phase": phase(each)}[field]
        is_there = each["kind"] == plural and namespace in ("", metadata["namespace"])
        return is_there and found == value and pairs <= metadata["labels"].items()

    return selects


class Store:
    def __init__(self, time):
        self._time = time
        self.objects = {}
        self.log = []  # every change; its position is the resourceVersion
        self.watchers = []
        self.disruption_budgets = []
        self.on_change = self.on_eviction = self.on_delete = None
        self._encoded = {}

    def get(self, plural, namespace, name):
        return self.objects.get((plural, namespace, name))

    def pods(self):
        return [each for each in self.objects.values() if each["kind"] == POD]

    def create(self, plural, namespace, new):
        new["kind"] = plural
        new.setdefault("status", {"phase": "Pending"} if plural == POD else {})
        stamp = {"uid": f"uid-{len(self.log)}", "creationTimestamp": format_time(self._time.now)}
        new["metadata"] = {"labels": {}} | new["metadata"] | stamp | {"namespace": namespace}
        self.objects[_key(new)] = new
        self.changed(new, "ADDED")
        return new

    def changed(self, each, kind="MODIFIED"):
        each["metadata"]["resourceVersion"] = str(len(self.log) + 1)
        self._encoded[_key(each)] = encoded = json.dumps(each).encode()
        frozen = {
            "kind": each["kind"],
            "metadata": each["metadata"],
            "spec": {"nodeName": each["spec"].get("nodeName")},
        }
        self.log.append((frozen, b'{"type":"%s","object":%s}' % (kind.encode(), encoded)))
        for selects, wake in self.watchers:
            if selects(each):
                wake()
        self.on_change(each, kind)

    def exists(self, each):
        return self.objects.get(_key(each)) is each

    def remove(self, each):
        if self.exists(each):
            del self.objects[_key(each)]
            self.changed(each, "DELETED")

    def terminate(self, pod, grace):
        if not pod["spec"].get("nodeName") or not grace:
            self.remove(pod)
        elif not is_terminating(pod):
            deadline = format_time(self._time.now + grace)
            pod["metadata"] |= {"deletionTimestamp": deadline, "deletionGracePeriodSeconds": grace}
            self.changed(pod)

    def answer(self, call):
        """The status and the body."""
        if call.plural in ("version", "events"):
            return OK
        if call.plural == "poddisruptionbudgets":
            items = [budget.as_json(self.pods()) for budget in self.disruption_budgets]
            return 200, json.dumps({"metadata": {}, "items": items}).encode()
        if not call.name:
            return self._list(call) if call.method == "GET" else self._create(call)
        if not (each := self.get(call.plural, call.namespace, call.name)):
            return refusal(404, "NotFound")
        if call.method == "GET":
            return 200, self._encoded[_key(each)]
        options = call.body.get("deleteOptions", call.body)
        expected = options.get("preconditions") or options.get("metadata", {})
        if not expected.items() <= each["metadata"].items():
            return refusal(409, "Conflict")
        if call.subresource == "eviction":
            return self._evict(call, each, options)
        if call.method == "DELETE":
            self.on_delete(each)
            self.remove(each)
        else:
            self.patch(each, call.body["status"]["conditions"])
        return OK

    def _list(self, call):
        items = b",".join(self._encoded[key] for key, each in self.objects.items() if call.selects(each))
        return 200, b'{"metadata":{"resourceVersion":"%d"},"items":[%s]}' % (len(self.log), items)

    def _create(self, call):
        if self.get(call.plural, call.namespace, call.body["metadata"]["name"]):
            return refusal(409, "AlreadyExists")
        return 201, self._encoded[_key(self.create(call.plural, call.namespace, call.body))]

    def _evict(self, call, pod, options):
        budgets = refusing(self.disruption_budgets, pod, self.pods())
        if len(budgets) > 1:
            return refusal(500, "InternalError", "This pod has more than one PodDisruptionBudget")
        if budgets:
            return refusal(429, "TooManyRequests", causes=[{"reason": "DisruptionBudget"}])
        if options.get("dryRun") == ["All"]:
            return OK
        grace = options.get("gracePeriodSeconds", pod["spec"]["terminationGracePeriodSeconds"])
        self.on_eviction(call, pod, grace)
        self.patch(pod, [{"type": "DisruptionTarget", "status": "True", "reason": "EvictionByEvictionAPI"}])
        self.terminate(pod, grace)
        return OK

    def patch(self, each, conditions):
        """A pod's conditions merge by type. A custom resource's are replaced."""
        kept = each["status"].get("conditions", []) if each["kind"] == POD else []
        each["status"]["conditions"] = list({one["type"]: one for one in (*kept, *conditions)}.values())
        self.changed(each)


def _key(each):
    return each["kind"], each["metadata"]["namespace"], each["metadata"]["name"]
