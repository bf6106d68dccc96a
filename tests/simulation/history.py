"""One seeded history: a node's life through growth, churn, restarts and faults, and then the calm after it."""

from collections import Counter
from random import Random

from tests.simulation import disk
from tests.simulation.promise import BrokenPromiseError
from tests.simulation.virtual_time import EPOCH, Time


class History:
    """A mode gives it `agent`, `replacements`, `live` and `settle`."""

    cannot_have = frozenset()  # of `coverage.EVERYTHING`

    def __init__(self, seed):
        self.random = Random(seed)
        self.time = Time(self.random)
        self.trace, self.coverage = [(0.0, f"seed {seed}")], Counter()
        self.choices = {
            "eviction_enabled": self.random.random() > 0.02,
            "dry_run": self.random.random() < 0.02,
            "max_evictions": self.random.choice((1, 3, 3)),
            "respawn_policy": self.random.choice(("fit", "fit", "normal")),
            "learn_sizes": False,
            "recovery_period": 10,
            "eviction_window": 120,
        }

    def note(self, kind, name, *details):
        self.trace.append((self.time.now - EPOCH, kind, name, *details))
        self.coverage[kind, str(name)] += 1

    def story(self):
        return "\n".join(f"{at:8.3f} {' '.join(map(str, rest))}" for at, *rest in self.trace)

    def run(self):
        """Raises BrokenPromiseError."""
        self.trace.append((0.0, "settings", self.choices))
        with self.agent.modelled(self.random, self.replacements()):
            try:
                self.live()
                self.settle()
            except BrokenPromiseError as error:
                self.note("BROKEN", error)
                raise
        self.coverage["virtual", "seconds"] = round(self.time.now - EPOCH)
        return self

    def play(self, weights, count):
        for action in self.random.choices(list(weights), list(weights.values()), k=count):
            self.do(action)
            self.time.run(self.random.choice((0.01, 0.5, 2, 6, 20)))

    def do(self, action):
        self.note("action", action.__name__, action())

    def wait_for_a_victim(self, liveness):
        """Nothing else happens for as long as the agent owes an eviction, so an idle one is found out."""
        self.time.run(2)
        self.time.run(3600, lambda: liveness.since is None)

    def restart(self):
        return self.agent.restart(self.random)

    def pause(self):
        return self.agent.pause(self.random.choice((0.3, 3, 20, 70)))

    def break_disk(self):
        fault, seconds = self.random.choice(disk.FAULTS), self.random.choice((2, 15, 60))
        self.note("disk", fault)
        self.agent.disk.set_fault(fault)
        self.time.after(seconds, self.agent.disk.set_fault, None)
        return fault, seconds
