"""A history of a cluster's node, with churn, changes of policy and faults of the API server."""

from functools import cache, partial
from types import SimpleNamespace

from agent.kube.objects import condition, phase, uid
from agent.settings import Settings
from tests.simulation.agent_process import AgentProcess
from tests.simulation.cluster.network import FAULTS, TARGETS, Network
from tests.simulation.cluster.promises import CATCH_UP_SECONDS, Promises
from tests.simulation.cluster.store import SERVICE, Store
from tests.simulation.cluster.world import HOLD_NAMESPACE, NAMESPACE, NODE, App, World
from tests.simulation.history import History
from tests.simulation.promise import PRIORITIES, TOTAL_GIB, promise

ACTIONS = 8
# To catch up, for the slowest victim to go, for the budget to refill, and for the recovery period.
SETTLE_SECONDS = CATCH_UP_SECONDS + 60 + 120 + 10


@cache
def settings_for(folder, **choices):
    fixed = {"node_name": NODE, "hold_namespace": HOLD_NAMESPACE, "state_dir": folder, "proc_root": f"{folder}/none"}
    return Settings(**fixed, **choices)


class ClusterHistory(History):
    def __init__(self, seed, folder):
        super().__init__(seed)
        random = self.random
        self.choices |= {"hold_ttl": random.choice((40, 3600)), "namespace": random.choice(("", "", NAMESPACE))}
        self.settings = settings_for(str(folder), **self.choices)
        self.store = Store(self.time)
        self.world = World(self.time, self.store)
        self.network = Network(self.time, self.store, random, self.note)
        self.promises = promises = Promises(self.time, self.store, self.world, self.settings, self.note)
        self.agent = AgentProcess(self.time, self.world, promises, self.settings, self.note)
        self.world.on_memory, self.network.on_pods_seen = promises.on_memory, promises.on_pods_seen
        self.store.on_eviction, self.store.on_delete = promises.on_eviction, promises.on_delete
        self.network.on_send = self._on_send
        self._ambush, self._is_settling = None, False

    def replacements(self):
        def connect(api):
            api.server, api.namespace, api._settings = "", HOLD_NAMESPACE, SimpleNamespace(auth_settings=dict)
            api._pool = SimpleNamespace(request=partial(self.network.request, self.agent.process))

        return {
            "agent.kube.watch_cache.time": self.time,
            "agent.kube.watch_cache.random": self.random,
            "agent.kube.api.Api._connect": connect,
            "agent.node.processes._pids": list,
        }

    def live(self):
        for _ in range(self.random.randint(2, 4)):
            self.deploy()
        self.time.run(3)
        self.agent.start()
        weights = {self.grow: 8, self.shrink: 3, self.crowd: 2}
        weights |= {self.deploy: 1, self.delete: 1, self.roll_out: 1, self.scale: 1, self.delete_pod: 1}
        weights |= {self.change_policy: 2, self.toggle_budget: 1, self.unblock: 1}
        if self.random.random() < 0.85:
            weights |= {self.restart: 2, self.break_api: 4, self.disturb_watches: 2, self.blind: 1}
            weights |= {self.ambush: 5, self.lose_answer: 2}
        self.play(weights, ACTIONS)
        self.wait_for_a_victim(self.promises.liveness)

    def settle(self):
        self._ambush, self._is_settling = None, True
        self.network.faults.clear()
        self.store.budgeted.clear()
        if self.settings.policy().may_act and self.random.random() < 0.2:
            self._provoke()
        self.note("action", "calm")
        self.world.outsider_gib = 1
        for app in self.world.apps.values():
            app.gib = 0.5
        for key in self.world.sizes:
            self.world.resize(key, 0.5)
        self.world.on_memory()
        self.time.run(SETTLE_SECONDS, lambda: not self._unsettled())
        promise(not self._unsettled(), self._unsettled())

    def _provoke(self):
        self.note("action", "provoke")
        before, self.world.outsider_gib = len(self.promises.accepted), 1
        self.world.on_memory()
        apps = [App(f"last{index}", "bare", 30, "batch") for index in range(2)]
        for app in apps:
            self.world.deploy(app)
        has_acted = self.time.run(SETTLE_SECONDS, lambda: len(self.promises.accepted) > before)
        promise(has_acted, "the agent evicts again once the faults are over")

    def _unsettled(self):
        step = self.agent.latest
        if not step or step.snapshot.inventory.stale or step.state.pressure.title != "Normal":
            return "the agent recovers with no restart"
        if step.state.ledger.blocks or any(attempt.in_flight for attempt in step.state.ledger.attempts):
            return "every block lifts"
        if self.world.holds():
            return "no hold is orphaned"
        if self.promises.uncounted():
            return "every accepted eviction is counted"
        running = self.world.running()
        services = [
            each for pod in running if (each := self.store.get(SERVICE, NAMESPACE, self.world.app_of(pod).name))
        ]
        if any(condition(each, "MemoryPressure").get("reason") != "Normal" for each in (*running, *services)):
            return "every condition returns to Normal"
        # Once the hold is deleted, only the state file says that its replacement has still to be woken.
        if not any(attempt.is_forgotten for attempt in self.promises.attempts) and any(
            phase(pod) == "Pending" for pod in self.store.pods()
        ):
            return "every replacement is placed"
        return ""

    def _on_send(self, call):
        self.promises.on_send(call)
        if self._ambush and TARGETS[self._ambush[0]](call):
            actions, self._ambush = self._ambush[1], None
            for action in actions:
                self.time.after(self.random.random() / 40, self.do, action)

    def _app(self):
        """The latest victim's more often than any other."""
        if self.promises.attempts and self.random.random() < 0.5:
            return self.promises.attempts[-1].app
        return self.random.choice(list(self.world.apps.values()))

    def _trouble(self, seconds):
        self.promises.troubled_until = max(self.promises.troubled_until, self.time.now + seconds)
        self.promises.liveness.excused_until = self.promises.troubled_until + CATCH_UP_SECONDS

    # Memory.

    def grow(self):
        """A pod takes all but a little, in one step or in several."""
        if running := self.world.running():
            key, steps = uid(self.random.choice(running)), self.random.choice((1, 1, 5))
            gib = min(45 - self.world.sizes[key], self.world.available_gib - self.random.uniform(0.5, 8))
            for step in range(steps):
                self.time.after(step, self._add, key, max(0, gib) / steps)
            return key, round(gib, 1)
        return None

    def _add(self, key, gib):
        if key in self.world.sizes and not self._is_settling:
            self.world.resize(key, min(45, self.world.sizes[key] + gib))

    def shrink(self):
        self.world.outsider_gib = 2
        if self.world.sizes:
            self.world.resize(max(self.world.sizes, key=self.world.sizes.get), self.random.uniform(1, 8))
        self.world.on_memory()

    def crowd(self):
        """Something unmanaged takes all but a little."""
        self.world.outsider_gib = max(0, TOTAL_GIB - sum(self.world.sizes.values()) - self.random.uniform(0.5, 8))
        self.world.on_memory()

    def blind(self):
        self._set_readable(False)
        self.time.after(self.random.choice((1, 10)), self._set_readable, True)

    def _set_readable(self, is_readable):
        self.world.is_readable = is_readable
        self.world.on_memory()

    # Users.

    def deploy(self):
        choice = self.random.choice
        app = App(
            name=f"app{len(self.world.apps)}",
            kind=choice(("service", "service", "opted-in", "bare")),
            gib=self.random.uniform(2, 18),
            priority=choice(PRIORITIES),
            protected=self.random.random() < 0.2,
            runtime="vllm" if self.random.random() < 0.1 else "llamacpp",
            replicas=choice((1, 1, 1, 2)),
            grace_seconds=choice((3, 30, 600)),
            stop_seconds=choice((0.5, 0.5, 4, 4, 12, 50)),
        )
        self.world.deploy(app)
        return repr(app)

    def delete(self):
        self.world.delete(app := self._app())
        return app.name

    def roll_out(self):
        self.world.roll_out(app := self._app())
        return app.name

    def scale(self):
        app = self._app()
        app.replicas = self.random.randint(0, 2)
        self.world.reconcile(app)
        return app.name, app.replicas

    def delete_pod(self):
        app = self._app()
        for pod in self.world.pods_of(app)[:1]:
            self.store.terminate(pod, self.random.choice((0, app.grace_seconds)))
        return app.name

    def change_policy(self):
        app = self._app()
        changes = ({"protected": not app.protected}, {"priority": self.random.choice(PRIORITIES)}, {"runtime": "vllm"})
        (change,) = self.random.choices(changes, (4, 2, 1))
        self.world.change_policy(app, **change)
        return app.name, change

    def toggle_budget(self):
        self.store.budgeted ^= {self._app().name}
        return sorted(self.store.budgeted)

    def unblock(self):
        for hold in self.world.holds():
            self.world.held_by(hold).edited_at = self.time.now
            self.store.remove(hold)

    # Faults.

    def break_api(self, faults=FAULTS, targets=(*TARGETS, "everything", "everything")):
        fault = self.random.choice(faults), self.random.choice(targets)
        seconds = self.random.choice((2, 8, 25, 70))
        self.network.begin(*fault)
        self.note("fault", fault[0])
        self.time.after(seconds, lambda: fault in self.network.faults and self.network.faults.remove(fault))
        self._trouble(seconds)
        return *fault, seconds

    def disturb_watches(self):
        self.network.disturb_watches(how := self.random.choice(("silent", "silent", "cut", "expired")))
        self.note("fault", f"watches {how}")
        self._trouble(0)
        return how

    def lose_answer(self):
        """An eviction whose fate the agent must find out by itself."""
        watches = self.disturb_watches() if self.random.random() < 0.5 else None
        return self.break_api(("unanswered", "unanswered", "dropped", "slow"), ["evictions"]), watches, self.grow()

    def ambush(self):
        """Chance alone seldom strikes between two steps of an eviction."""
        blows = (self.restart, self.restart, self.break_api, self.break_api, self.disturb_watches, self.blind)
        blows += (self.delete_pod, self.change_policy, self.shrink)
        self._ambush = self.random.choice(("holds", "evictions")), self.random.sample(blows, self.random.randint(1, 2))
        return self.grow()
