"""A node of 1000 bytes, on which Critical begins below 100 and Warning below 200."""

from dataclasses import replace
from functools import cache

from agent.policy.decide import State, decide
from agent.policy.handover import inherit
from agent.policy.outcome import Outcome, Result
from agent.policy.snapshot import HOST, Inventory, Limit, Memory, Snapshot
from agent.policy.workload import Priority, Size, Workload
from agent.settings import Settings


def workload(name, size, priority="normal", **fields):
    fields = {"key": name, "group": name, "size": None if size is None else Size(size)} | fields
    return Workload(name=name, priority=Priority(priority), **fields)


@cache
def policy_of(**settings):
    return Settings(**settings).policy()


class Node:
    def __init__(self, **settings):
        self.policy = policy_of(**{"eviction_enabled": True} | settings)
        self.state, self.now = State(), 0.0

    @property
    def ledger(self):
        return self.state.ledger

    def step(self, *running, available=50, after=0.0, answer=None, outcomes=(), memory=None, **inventory):
        """`answer` is given to every attempt that awaits one."""
        self.now += after
        waiting = [attempt for attempt in self.ledger.attempts if attempt.stage == "requested"] if answer else []
        outcomes += tuple(Outcome(attempt.id, Result(answer)) for attempt in waiting)
        memory = memory or Memory((Limit(HOST, 1000, available),))
        snapshot = Snapshot(self.now, memory, Inventory(running, **inventory))
        self.state, decision = decide(self.state, snapshot, outcomes, self.policy)
        return decision

    def evict(self, victim, *others, **step):
        """Until the victim's memory is back, and then memory is at Warning. Returns the eviction's id."""
        attempt = self.step(victim, *others, **step).eviction
        assert attempt.victim == victim
        self.step(*others, available=step.get("available", 50) + victim.resident_bytes, after=1, answer="accepted")
        self.step(*others, available=150)
        return attempt.id

    def restart(self, after):
        self.now += after
        self.state = State(ledger=inherit(self.ledger, self.now))

    def again(self, earlier, **changes):
        """The same workload, started now."""
        return replace(earlier, key=f"{earlier.key}@{self.now}", started_at=self.now, **changes)
