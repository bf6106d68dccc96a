"""Rules that take minutes or hours, with the time as an argument."""

from dataclasses import replace

import pytest

from agent.common.quantity import GIB
from agent.policy.decide import State, Step, decide
from agent.policy.outcome import Outcome, Result
from agent.policy.reasons import Skip, Wait
from agent.policy.snapshot import HOST, Inventory, Limit, Memory, Snapshot
from agent.policy.workload import Priority, Size, Workload
from agent.report.changes import Kind, changes
from agent.settings import Settings


def pod(name, gib, priority=Priority.NORMAL, key=None):
    return Workload(key=key or name, name=name, group=name, namespace="ns", priority=priority, size=Size(gib * GIB))


class Night:
    """A node of 64 GiB with 2 for the system, on which every eviction is accepted."""

    def __init__(self, **flags):
        self.policy = Settings(eviction_enabled=True, node_name="node", **flags).policy()
        self.state, self.step, self.changes = State(), None, []

    def at(self, now, *running, outsider=2, ended=()):
        available = (64 - outsider) * GIB - sum(each.resident_bytes for each in running)
        snapshot = Snapshot(now, Memory((Limit(HOST, 64 * GIB, available),)), Inventory(running, ended=ended))
        asked = self.step and self.step.decision.eviction
        outcomes = (Outcome(asked.id, Result.ACCEPTED),) if asked else ()
        before = self.state
        self.state, decision = decide(before, snapshot, outcomes, self.policy)
        previous, self.step = self.step, Step(0, before, snapshot, outcomes, self.state, decision)
        self.changes += changes(previous, self.step, self.policy)
        return decision

    def evict_batch(self, now, name="batch"):
        """The block as it was set, with the night moved on until Normal has lasted."""
        prod = pod("prod", 28)
        attempt = self.at(now, prod, pod(name, 30, Priority.BATCH, key=str(now))).eviction
        block = self.state.ledger.block(attempt.id)
        for seconds in (1, 31):
            self.at(now + seconds, prod)
        return block

    @property
    def waits(self):
        return [block.waiting_for for block in self.state.ledger.blocks]


@pytest.mark.parametrize(("respawn_policy", "evictions"), [("fit", 2), ("normal", 144)])
def test_a_workload_that_comes_back_all_night_is_evicted_twice_at_most(respawn_policy, evictions):
    night, prod, batch = Night(respawn_policy=respawn_policy), pod("prod", 28), None
    for now in range(0, 8 * 3600, 10):
        if not batch and not night.waits:
            batch = pod("batch", 30, Priority.BATCH, key=f"batch-{now}")
        if night.at(now, *filter(None, (prod, batch))).eviction:
            batch = None
    assert sum(change.kind == Kind.EVICTED for change in night.changes) == evictions
    assert night.waits == ([Wait.HEADROOM] if respawn_policy == "fit" else [])


def test_evictions_more_than_an_hour_apart_are_no_repeat():
    night, prod = Night(), pod("prod", 28)
    for start in (0, 3601):
        assert night.at(start, prod, pod("batch", 30, Priority.BATCH, key=str(start))).eviction
        night.at(start + 1, prod)
        night.at(start + 30, prod)
        assert night.waits == [Wait.NORMAL]
        night.at(start + 31, prod)
        assert night.waits == []


def test_an_evicted_workload_is_remembered_for_the_whole_hour():
    night = Night()
    assert not night.evict_batch(0).repeat
    night.at(3598, pod("prod", 28))
    assert night.evict_batch(3599).repeat


def test_unblocking_forgets_the_earlier_evictions_too():
    night = Night()
    night.evict_batch(0)
    second = night.evict_batch(100)
    assert night.waits == [Wait.HEADROOM]
    night.at(200, pod("prod", 28), ended=(second.id,))
    assert not night.evict_batch(300).repeat


def test_old_evictions_are_kept_only_while_they_can_make_a_repeat():
    night = Night(respawn_policy="normal")
    _, latest, deleted = night.evict_batch(0), night.evict_batch(100), night.evict_batch(200, "deleted")
    night.at(599, pod("prod", 28), ended=(deleted.id,))
    assert len(night.state.ledger.history) == 3, "all are still in the budget"
    night.at(800, pod("prod", 28))
    assert [each.id for each in night.state.ledger.history] == [latest.id]
    night.at(3700, pod("prod", 28))
    assert not night.state.ledger.history


def test_a_victim_that_overstays_is_reported_and_the_choice_is_made_without_it():
    night, others = Night(), (pod("prod", 20, Priority.HIGH), pod("low", 10, Priority.LOW))
    stuck = pod("stuck", 30, Priority.BATCH)
    assert night.at(0, stuck, *others).victim == stuck
    stuck = replace(stuck, terminating=True)
    night.at(0, stuck, *others)
    assert night.at(40, stuck, *others).skip == Skip.IN_PROGRESS
    assert night.at(41, stuck, *others).eviction.victim.name == "low"
    assert [change.workload.name for change in night.changes if change.kind == Kind.OVERDUE] == ["stuck"]


def test_the_budget_comes_back_as_its_window_moves_on():
    night, prod = Night(max_evictions=1), pod("prod", 30, Priority.HIGH)
    assert night.at(0, prod, pod("first", 30)).eviction
    assert night.at(599, prod, pod("second", 30)).skip == Skip.RATE_LIMITED
    assert night.at(600, prod, pod("second", 30)).eviction


def test_a_share_of_exactly_half_is_not_enough():
    assert Night().at(0, pod("a", 15), pod("b", 15), outsider=30).skip == Skip.BELOW_GUARD
    assert Night().at(0, pod("a", 15), pod("b", 16), outsider=30).eviction
