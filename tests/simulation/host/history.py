"""A history of a host, with supervisors, processes that will not stop, and config entries that overlap."""

import shutil

from agent.host.requests import folder_in, request_unblock
from agent.policy.snapshot import HOST
from agent.settings import Settings
from tests.simulation.agent_process import AgentProcess
from tests.simulation.history import History
from tests.simulation.host.driver import Driver
from tests.simulation.host.machine import GPUS, SLICE, App, Machine
from tests.simulation.host.promises import Promises
from tests.simulation.promise import PRIORITIES, TOTAL_GIB, WARNING_SHARE, promise

ACTIONS = 8
# For the agent to be back, the slowest victim to go, and the recovery period.
SETTLE_SECONDS = 45 + 60 + 30
EXACT = ("--alias {} ", "--alias\u00a0{} ", " --alias  {} \n")
NEAR = ("-a {}", "--alias={}", "\u201c--alias {}\u201d", "--Alias '{}'")


class HostHistory(History):
    def __init__(self, seed, folder):
        super().__init__(seed)
        self.has_gpus = self.random.random() < 0.3
        self.choices |= {"gpu_memory_warning": "20%", "gpu_memory_critical": "10%"} if self.has_gpus else {}
        self.apps = [self._new_app(f"app{index}") for index in range(self.random.randint(3, 5))]
        self.choices["workloads"] = self._entries()
        self.settings = Settings(**self.choices, state_dir=str(folder))
        shutil.rmtree(folder_in(str(folder)), ignore_errors=True)
        self.machine = Machine(self.time, self.random, self.has_gpus)
        self.promises = Promises(self.time, self.machine, self.settings, self.note)
        self.agent = AgentProcess(self.time, self.machine, self.promises, self.settings, self.note)
        self.machine.on_memory, self.machine.on_signal = self.promises.on_memory, self.promises.on_signal
        self.promises.on_decision = self._spring_ambush
        self._ambush = None

    def replacements(self):
        return self.machine.replacements() | {
            "agent.wiring.gpu_sources": lambda *_: [Driver(self.machine, self.agent.process)] * self.has_gpus,
            "agent.node.gpu.source.read": lambda _: None,
            "agent.node.gpu.watch.POLL_SECONDS": 0.5,
        }

    def _new_app(self, name):
        random = self.random
        return App(
            name=name,
            gib=random.uniform(2, 14),
            priority=random.choice(PRIORITIES),
            protected=random.random() < 0.2,
            runtime="vllm" if random.random() < 0.1 else "llamacpp",
            in_slice=random.random() < 0.4,
            has_worker=random.random() < 0.4,
            restart_seconds=random.choice((None, None, 0.1, 3, 12)),
            gpu_gib={name: random.uniform(2, 10) for name in GPUS if self.has_gpus and random.random() < 0.6},
        )

    def _entries(self):
        """One for each app that needs it, as people mistype them, and perhaps one that matches every server."""
        for_all = self.random.choice((None, None, "batch", "low"))
        entries = [{"name": "all", "match": {"executable": "llama-server"}, "priority": for_all}] if for_all else []
        for app in self.apps:
            otherwise = for_all if for_all and app.runtime == "llamacpp" else "normal"
            if self.random.random() < 0.25:
                app.priority, app.protected = otherwise, False
                continue
            is_raised = PRIORITIES.index(app.priority) > PRIORITIES.index(otherwise)
            cmdline = self.random.choice(EXACT + NEAR * (is_raised or app.protected)).format(app.name)
            policy = {"priority": app.priority, "evictionProtection": app.protected}
            entries.append({"name": app.name, "match": {"cmdline": cmdline}} | policy)
            if otherwise != "normal" and not is_raised:
                app.priority = otherwise
        self.random.shuffle(entries)
        return entries

    def live(self):
        for app in self.apps:
            self.note("app", app.runtime, app)
            self.machine.start(app)
        self.time.run(3)
        self.agent.start()
        weights = {self.grow: 8, self.shrink: 3, self.crowd: 2, self.start_again: 2, self.crash: 1, self.unblock: 1}
        weights |= {self.grow_on_gpu: 10, self.break_gpu: 3} if self.has_gpus else {}
        self.play(weights | {self.restart: 2, self.blind: 1, self.ambush: 4}, ACTIONS)
        self.wait_for_a_victim(self.promises.liveness)

    def settle(self):
        self.note("action", "calm")
        self._ambush, self.machine.is_troubled, self.machine.outsider_gib = None, False, 1
        for app in self.apps:
            app.gib, app.gpu_gib = 1, dict.fromkeys(app.gpu_gib, 1)
        for run in self.machine.runs:
            run.gpu_gib = dict.fromkeys(run.gpu_gib, 1)
            self.machine.resize(run, 1)
            # What was stuck comes loose, and its supervisor may start it again.
            for task in run.tasks:
                task.is_stuck = False
                if task.was_killed or (task.is_foreign and run.signalled_at):
                    self.machine.end(task)
        self.time.run(SETTLE_SECONDS, lambda: not self._unsettled())
        promise(not self._unsettled(), self._unsettled())

    def _unsettled(self):
        step = self.agent.latest
        if not step or step.state.pressure.title != "Normal":
            return "the agent recovers with no restart"
        if any(attempt.in_flight for attempt in step.state.ledger.attempts):
            return "every attempt ends"
        if self.promises.unfinished():
            return "a stop that has begun is finished"
        if self.promises.uncounted():
            return "every eviction is counted"
        blocked = [choice for choice in self.promises.choices if step.state.ledger.block(choice.id)]
        if any(map(self._would_fit, blocked)):
            return "every block lifts once its workload would fit"
        return ""

    def _would_fit(self, choice):
        limits = self.machine.limits()
        return all(limits[name][1] - gib > WARNING_SHARE * limits[name][0] for name, gib in choice.sizes.items())

    def _serving(self):
        return [run for run in self.machine.runs if run.is_serving]

    def _spring_ambush(self):
        actions, self._ambush = self._ambush or (), None
        for action in actions:
            # Before the state is saved, before the signal, before the answer is saved, or in the grace period.
            self.time.after(self.random.random() * self.random.choice((0.004, 0.004, 0.1, 8)), self.do, action)

    def grow(self):
        """A workload takes all but a little of the host, or of its slice."""
        if not self._serving():
            return None
        run, limits = self.random.choice(self._serving()), self.machine.limits()
        available = min(limits[HOST][1], limits[SLICE if run.app.in_slice else HOST][1])
        self.machine.resize(run, min(45, run.tasks[-1].gib + max(0, available - self.random.uniform(0.3, 7))))
        return run.app.name, round(run.gib, 1)

    def grow_on_gpu(self):
        """In one call, as cudaMalloc does."""
        if not (uses := [(run, name) for run in self._serving() for name in run.gpu_gib]):
            return None
        run, name = self.random.choice(uses)
        run.gpu_gib[name] += max(0, self.machine.limits()[name][1] - self.random.uniform(0.3, 6))
        self.machine.on_memory()
        return run.app.name, name, round(run.gpu_gib[name], 1)

    def break_gpu(self):
        self._set_gpu_fault(fault := self.random.choice(("hangs", "hangs", *GPUS)))
        self.time.after(self.random.choice((1, 8, 30)), self._set_gpu_fault, None)
        return fault, self.grow_on_gpu(), self.random.random() < 0.5 and self.grow()

    def _set_gpu_fault(self, fault):
        self.machine.gpu_fault = fault
        self.machine.on_memory()

    def shrink(self):
        self.machine.outsider_gib = 2
        if self._serving():
            self.machine.resize(max(self._serving(), key=lambda run: run.gib), self.random.uniform(1, 8))
        self.machine.on_memory()

    def crowd(self):
        """Something unmanaged takes all but a little."""
        held = sum(run.gib for run in self.machine.runs)
        self.machine.outsider_gib = max(0, TOTAL_GIB - held - self.random.uniform(0.5, 8))
        self.machine.on_memory()

    def start_again(self):
        """A user starts what has no supervisor."""
        running = [run.app for run in self.machine.runs if run.tasks[0].is_alive]
        idle = [app for app in self.apps if app.restart_seconds is None and app not in running]
        for app in idle[:1]:
            self.machine.start(app)
        return [app.name for app in idle[:1]]

    def crash(self):
        recent = [choice.run for choice in self.promises.choices[-1:]]
        run = self.random.choice(recent + self._serving() or self.machine.runs)
        for task in run.tasks:
            self.machine.end(task)
        return run.app.name

    def unblock(self):
        blocks = self.agent.latest.state.ledger.blocks if self.agent.latest else ()
        for choice in self.promises.choices:
            if choice.id in [block.id for block in blocks]:
                choice.is_unblocked = True
                request_unblock(folder_in(self.settings.state_dir), choice.id)

    def blind(self):
        self._set_readable(False)
        self.time.after(self.random.choice((1, 10)), self._set_readable, True)

    def _set_readable(self, is_readable):
        self.machine.is_readable = is_readable
        self.machine.on_memory()

    def ambush(self):
        """Chance alone seldom strikes between two steps of a stop."""
        blows = (self.restart, self.restart, self.restart, self.crash, self.blind, self.shrink)
        self._ambush = self.random.sample(blows, self.random.randint(1, 2))
        return self.grow()
