"""A model of workloads that wait for their mapped files, and what must hold when one goes for another's sake."""

import math
from collections import Counter

from agent.common.quantity import GIB, MIB
from agent.node.paging import Pages
from tests.simulation.invariants import ROUNDING_GIB
from tests.simulation.promise import promise

FAULTS_PER_SECOND, BYTES_PER_FAULT = 150, MIB // 4
WAIT_SECONDS, LOOK_SECONDS = 4, 2.1
TOUCHED_BYTES = 100 * GIB
SPELLS = ("serving", "serving", "serving", "loading")


class Paging:
    """It answers for the agent's `Paging`. Workloads wait only in a spell of `serving` or of `loading`."""

    def __init__(self, time, missing_gib):
        """`missing_gib` says how much of a process's mapped files does not fit."""
        self._time, self._missing_gib = time, missing_gib
        self._spell, self._since, self._until = None, math.inf, -math.inf
        self._faults, self._counted_at = Counter(), time.now
        self.moved_at = -math.inf  # when any memory last did

    def begin(self, spell, seconds):
        if self._time.now > self._until + LOOK_SECONDS:
            self._spell, self._since, self._until = spell, self._time.now, self._time.now + seconds
        return self._spell

    def end(self):
        self._until = min(self._until, self._time.now)

    def reclaimed_bytes(self):
        return int(max(0, min(self._time.now, self._until)) * FAULTS_PER_SECOND * BYTES_PER_FAULT)

    def major_faults(self, keys):
        seconds = min(self._time.now, self._until) - max(self._counted_at, self._since)
        self._counted_at = self._time.now
        self._faults.update({key: int(FAULTS_PER_SECOND * max(0, seconds)) for key in keys if self._missing_gib(key)})
        return {key: self._faults[key] for key in keys}

    def pages(self, key):
        touched = TOUCHED_BYTES + self._faults[key] * BYTES_PER_FAULT * (self._spell == "loading")
        return Pages(touched, TOUCHED_BYTES - int(self._missing_gib(key) * GIB))

    def is_starving(self, resumed_at):
        """Or was at the agent's last look. A pause of the agent's is one long look."""
        now = self._time.now
        has_ended = now > max(self._until, resumed_at) + LOOK_SECONDS
        return self._spell == "serving" and now >= self._since + WAIT_SECONDS and not has_ended

    def check(self, key, rank, victim_ranks, relief_gib):
        """`relief_gib` is what the victims hold, and those that are going already."""
        promise(max(victim_ranks) < rank, "only less important workloads go for a starved one")
        if self._time.now > self.moved_at + LOOK_SECONDS:
            promise(self._missing_gib(key), "nobody goes for a workload whose pages fit")
            promise(relief_gib + ROUNDING_GIB > self._missing_gib(key), "nobody goes for one that stays starved")
