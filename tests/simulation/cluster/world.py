"""A model of one node of 64 GiB, with its kernel and kubelet, and of the scheduler and the controllers."""

from dataclasses import dataclass

from agent.common.quantity import GIB
from agent.declared.pods import HOLD_LABEL, MANAGED_LABEL, PREFIX, SERVICE_LABEL
from agent.kube.objects import format_time, has_finished, is_terminating, phase, uid
from agent.node.files import ReadError
from agent.policy.snapshot import HOST, Limit
from tests.simulation.cluster.store import POD, REPLICA_SET, SERVICE
from tests.simulation.promise import TOTAL_GIB

NODE, NAMESPACE, HOLD_NAMESPACE = "node", "models", "watchdog"
SCHEDULER_RETRY_SECONDS = 300


@dataclass
class App:
    """The truth about a workload. Its kind is `service`, `opted-in` (a ReplicaSet) or `bare` (one pod)."""

    name: str
    kind: str
    gib: float
    priority: str = "normal"
    protected: bool = False
    runtime: str = "llamacpp"
    replicas: int = 1
    grace_seconds: int = 30
    stop_seconds: float = 1  # how long its pods take to go, whatever they were granted
    edited_at: float = 0  # when a user last changed its template, deleted it, or deleted its hold


class World:
    """It also answers for `HostMemory` and `Cgroups`."""

    root = kubepods = "/model"

    def __init__(self, time, store):
        self._time, self._store = time, store
        self.apps = {}
        self.sizes = {}  # of the pods that hold memory, by UID
        self.pods = {}  # their cgroups
        self.outsider_gib = 2.0
        self.is_readable = True
        self.changed_at = 0.0
        self.on_memory = None
        self._made = 0
        store.on_change = self._react

    # The kernel.

    @property
    def available_gib(self):
        return max(0.0, TOTAL_GIB - self.outsider_gib - sum(self.sizes.values()))

    def read(self):
        if not self.is_readable:
            raise ReadError("meminfo is empty or cut short")
        return Limit(HOST, TOTAL_GIB * GIB, int(self.available_gib * GIB)), 0

    def parked_bytes(self):
        return 0

    def ceiling(self, _):
        return None

    def rescan(self):
        self.pods = {key: key for key in self.sizes}

    def usage(self, key):
        return (int(self.sizes[key] * GIB), 0) if key in self.sizes else None

    def resize(self, key, gib):
        """None frees its cgroup."""
        if gib is None:
            self.sizes.pop(key, None)
        else:
            self.sizes[key] = gib
        self.on_memory()

    # What users do.

    def deploy(self, app):
        self.apps[app.name] = app
        if app.kind == "service":
            self._store.create(SERVICE, NAMESPACE, {"metadata": {"name": app.name}, "spec": _policy(app)})
        if app.kind == "bare":
            self._new_pod(app, [])
        else:
            template = {"spec": {"containers": [{"image": "server"}]}}
            spec = {"selector": {"matchLabels": {"app": app.name}}, "template": template}
            controller = {"apiVersion": "apps/v1", "metadata": {"name": app.name}, "spec": spec}
            self._store.create(REPLICA_SET, NAMESPACE, controller)
            self.reconcile(app)

    def change_policy(self, app, **policy):
        vars(app).update(policy)
        self.changed_at = self._time.now
        if service := self._store.get(SERVICE, NAMESPACE, app.name):
            service["spec"] = _policy(app)
            self._store.changed(service)
        for pod in self.pods_of(app) if app.kind != "service" else ():
            pod["metadata"]["annotations"] = _annotations(app)
            self._store.changed(pod)

    def roll_out(self, app):
        if controller := self._store.get(REPLICA_SET, NAMESPACE, app.name):
            app.edited_at = self._time.now
            controller["spec"]["template"]["spec"]["containers"][0]["image"] += "-next"
            self._store.changed(controller)
            for pod in self.pods_of(app):
                self._store.terminate(pod, app.grace_seconds)

    def delete(self, app):
        app.edited_at, app.replicas = self._time.now, 0
        for plural in (SERVICE, REPLICA_SET):
            if found := self._store.get(plural, NAMESPACE, app.name):
                self._store.remove(found)
        for pod in self.pods_of(app):
            self._store.terminate(pod, app.grace_seconds)

    def app_of(self, pod):
        return self.apps[pod["metadata"]["labels"]["app"]]

    def pods_of(self, app):
        return [pod for pod in self._store.pods() if pod["metadata"]["labels"].get("app") == app.name]

    def running(self):
        pods = (pod for pod in self._store.pods() if uid(pod) in self.sizes)
        return [pod for pod in pods if not is_terminating(pod)]

    def holds(self):
        return [pod for pod in self._store.pods() if HOLD_LABEL in pod["metadata"]["labels"]]

    def held_by(self, hold):
        (term,) = hold["spec"]["affinity"]["podAntiAffinity"]["requiredDuringSchedulingIgnoredDuringExecution"]
        (name,) = term["labelSelector"]["matchLabels"].values()
        return self.apps[name]

    # The controllers, the scheduler and the kubelet.

    def reconcile(self, app):
        if controller := self._store.get(REPLICA_SET, NAMESPACE, app.name):
            alive = [pod for pod in self.pods_of(app) if not is_terminating(pod)]
            owner = {"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": app.name, "uid": uid(controller)}
            for _ in range(app.replicas - len(alive)):
                self._new_pod(app, [owner | {"controller": True}])
            for pod in alive[app.replicas :]:
                self._store.terminate(pod, app.grace_seconds)

    def _new_pod(self, app, owners):
        self._made += 1
        is_service = app.kind == "service"
        metadata = {
            "name": f"{app.name}-{self._made}",
            "labels": {"app": app.name} | ({SERVICE_LABEL: app.name} if is_service else {MANAGED_LABEL: "true"}),
            "annotations": {} if is_service else _annotations(app),
            "ownerReferences": owners,
        }
        spec = {"terminationGracePeriodSeconds": app.grace_seconds, "containers": [{"name": "main"}]}
        self._store.create(POD, NAMESPACE, {"metadata": metadata, "spec": spec})

    def _react(self, each, kind):
        if each["kind"] != POD:
            return
        after = self._time.after
        if HOLD_LABEL in each["metadata"]["labels"]:
            if kind == "ADDED":
                after(each["spec"]["activeDeadlineSeconds"], self._expire, each)
        elif kind == "ADDED":
            after(0.2, self._schedule, each)
        elif kind == "DELETED" or is_terminating(each):
            self.changed_at = self._time.now
            after(0.2, self.reconcile, self.app_of(each))
            after(self.app_of(each).stop_seconds, self._finish, each)

    def _schedule(self, pod):
        if not self._store.exists(pod):
            return
        if any(self.held_by(hold) is self.app_of(pod) and not has_finished(hold) for hold in self.holds()):
            pod["status"]["conditions"] = [{"type": "PodScheduled", "message": "existing pods anti-affinity rules"}]
            self._time.after(SCHEDULER_RETRY_SECONDS, self._schedule, pod)
        else:
            pod["spec"]["nodeName"] = NODE
            self._time.after(2, self._start, pod)
        self._store.changed(pod)

    def _start(self, pod):
        if self._store.exists(pod) and phase(pod) == "Pending" and not is_terminating(pod):
            self.changed_at = self._time.now
            self.resize(uid(pod), self.app_of(pod).gib)
            pod["status"] |= {"phase": "Running", "startTime": format_time(self._time.now)}
            self._store.changed(pod)

    def _finish(self, pod):
        self.resize(uid(pod), None)
        self._time.after(0.5, self._store.remove, pod)

    def _expire(self, hold):
        if self._store.exists(hold):
            hold["status"]["phase"] = "Failed"
            self._store.changed(hold)


def _policy(app):
    return {"priority": app.priority, "evictionProtection": app.protected, "runtime": app.runtime}


def _annotations(app):
    policy = {"priority": app.priority, "eviction-protection": str(app.protected), "runtime": app.runtime}
    return {PREFIX + key: value for key, value in policy.items()}
