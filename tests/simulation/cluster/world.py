"""A model of one node's kubelet, of the scheduler and the controllers, and of what users do."""

from dataclasses import dataclass

from agent.declared.pods import HOLD_LABEL, MANAGED_LABEL, PREFIX, SERVICE_LABEL
from agent.kube.objects import condition, format_time, has_finished, is_terminating, phase, uid
from tests.simulation.cluster.store import POD, REPLICA_SET, SERVICE

NODE, NAMESPACE, HOLD_NAMESPACE = "node", "models", "watchdog"
SCHEDULER_RETRY_SECONDS, RESTART_SECONDS = 300, 10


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
    load_seconds: int = 0  # how long they take to reach their size. They are Ready then
    mapped_gib: float = 0  # besides `gib`
    request_gib: int = 0
    expected_gib: int = 0  # its claim
    gpu_gib: float = 0
    gpu_limit_gib: int = 0
    leaves_share: float = 0  # of a pod's memory, which stays in use when it has gone
    leaves_seconds: float = 0
    is_busy: bool = False  # its pods use a core all their lives
    was_budgeted: bool = False  # a disruption budget has covered it at some time
    edited_at: float = 0  # when a user last changed its template, deleted it, or deleted its hold


class World:
    def __init__(self, time, store, kernel):
        self._time, self._store, self.kernel = time, store, kernel
        self.apps = {}
        self.changed_at = 0.0
        self._made = 0
        store.on_change = self._react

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

    def set_disruption_budgets(self, budgets):
        self._store.disruption_budgets, self.changed_at = budgets, self._time.now
        for name in (name for budget in budgets for name in budget.apps):
            self.apps[name].was_budgeted = True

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

    def bound(self):
        return [pod for pod in self._store.pods() if pod["spec"].get("nodeName") and "app" in pod["metadata"]["labels"]]

    def running(self):
        return [pod for pod in self.bound() if uid(pod) in self.kernel.cgroups and not is_terminating(pod)]

    def was_evicted(self, pod):
        return bool(condition(pod, "DisruptionTarget"))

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
            "annotations": _annotations(app),
            "ownerReferences": owners,
        }
        container = {"name": "main", "resources": {"requests": {"memory": f"{app.request_gib}Gi"}}}
        spec = {"terminationGracePeriodSeconds": app.grace_seconds, "containers": [container]}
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
            self.kernel.on_change()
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
            self.kernel.start(uid(pod), self.app_of(pod))
            pod["status"] |= {"phase": "Running", "startTime": format_time(self._time.now)}
            self._set_ready(pod, False)
            self._time.after(0.1, self._load, pod)

    def _load(self, pod, second=0):
        app = self.app_of(pod)
        self.kernel.resize(uid(pod), app.gib * (second + 1) / (app.load_seconds + 1))
        if second >= app.load_seconds:
            self._set_ready(pod, True)
        elif uid(pod) in self.kernel.cgroups:
            self._time.after(1, self._load, pod, second + 1)

    def _set_ready(self, pod, is_ready):
        if self._store.exists(pod) and not is_terminating(pod):
            self.changed_at = self._time.now
            self._store.patch(pod, [{"type": "Ready", "status": str(is_ready)}])

    def run_out_of_memory(self):
        """The kubelet restarts the container that the kernel kills, in the same pod."""
        key = self.kernel.kill_for_memory()
        for pod in self.running():
            if uid(pod) == key:
                self._set_ready(pod, False)
                self._time.after(RESTART_SECONDS, self._load, pod)
        return key

    def end_cgroup(self, key):
        """Whether anything ran there. Nothing stands between SIGKILL and the end of an evicted pod."""
        for pod in self.bound():
            if uid(pod) == key and key in self.kernel.cgroups:
                self._time.after(0.1, self._finish, pod)
        return key in self.kernel.cgroups

    def _finish(self, pod):
        self.kernel.exit(uid(pod))
        self._time.after(0.5, self._store.remove, pod)

    def _expire(self, hold):
        if self._store.exists(hold):
            hold["status"]["phase"] = "Failed"
            self._store.changed(hold)


def _policy(app):
    sharing = {"gpuSharing": {"memoryLimitGiB": app.gpu_limit_gib}} if app.gpu_limit_gib else {}
    return {"priority": app.priority, "evictionProtection": app.protected, "runtime": app.runtime} | sharing


def _annotations(app):
    declared = {"expected-memory": app.expected_gib and f"{app.expected_gib}Gi"}
    if app.kind != "service":
        declared |= {"priority": app.priority, "eviction-protection": str(app.protected), "runtime": app.runtime}
        declared |= {"gpu-memory-limit": app.gpu_limit_gib and f"{app.gpu_limit_gib}Gi"}
    return {PREFIX + key: value for key, value in declared.items() if value}
