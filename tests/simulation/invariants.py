"""What must hold of every choice of victims, in either mode. It uses the model's truth, and none of the agent's code.

Sizes are in GiB, and each dict of them is keyed by the name of a limit.
"""

from dataclasses import dataclass

from tests.simulation.promise import PRIORITIES, promise

ROUNDING_GIB = 1e-6
IDLE_SECONDS = 30
SMALL_SHARE = 0.01  # of a limit
# Memory keeps falling once this much of the limit has gone, or this much of what was left.
FALL_OF_TOTAL, FALL_OF_AVAILABLE = 0.01, 0.1


@dataclass(eq=False)
class Holder:
    """A running workload."""

    rank: int
    holds: dict
    frees: dict  # what its going counts for: as a rule, what it holds less its mapped files
    is_idle: bool = False


@dataclass
class Need:
    """What a plan is for."""

    missing: dict  # less the memory that is on its way back
    totals: dict
    is_filling: bool = False  # small workloads may then be passed over, though they would be enough for now
    is_all_or_nothing: bool = False  # as a claim is. A real shortage takes what there is

    def is_met_by(self, holders, margin=ROUNDING_GIB):
        return all(
            sum(each.frees.get(name, 0) for each in holders) > gib + margin for name, gib in self.missing.items()
        )

    def is_small(self, holder):
        return all(holder.frees.get(name, 0) < SMALL_SHARE * self.totals[name] + ROUNDING_GIB for name in self.missing)


def check_plan(plan, could_go, spared, need):
    """`plan` lists the victims in their order. `spared` are the unprotected workloads that could not go."""
    for victim in plan:
        rest = [other for other in plan if other is not victim]
        promise(not need.is_met_by(rest), "no victim of a plan could have been reprieved")
    promise(not need.is_all_or_nothing or need.is_met_by(plan, -ROUNDING_GIB), "nobody goes for a claim left unmet")

    highest = max(victim.rank for victim in plan)
    lesser = [each for each in could_go if each.rank < highest and not (need.is_filling and need.is_small(each))]
    promise(not need.is_met_by(lesser), "nobody more important goes while less important ones would be enough")
    promise(plan[0].rank == min(victim.rank for victim in plan), "the least important victim goes first")
    is_production = highest > PRIORITIES.index("normal")
    promise(not (is_production and any(each.rank < highest for each in spared)), "production does not pay")

    # Under several limits at once, no workload is simply the larger.
    for name in need.missing if len(need.missing) == 1 else ():
        equals = [each for each in could_go if each.rank == plan[0].rank and not need.is_small(each)]
        for each in (each for each in equals if each.frees.get(name, 0) >= plan[0].frees.get(name, 0)):
            _check_order(plan[0], each, name)


def _check_order(first, other, name):
    """The `other` is its equal, and would have freed as much."""
    promise(first.is_idle or not other.is_idle, "of equals, the idle one goes first")
    is_larger = other.holds.get(name, 0) > first.holds.get(name, 0) + ROUNDING_GIB
    promise(not is_larger or first.is_idle != other.is_idle, "of equals, the larger goes first")


def checked_idleness(workload, is_busy, age_seconds):
    """When the agent has watched for long enough depends on its restarts and faults, so it is held to what it shows."""
    is_idle = bool(workload and workload.is_idle)
    promise(
        not is_idle or (not is_busy and age_seconds >= IDLE_SECONDS), "nobody who is busy or young is taken as idle"
    )
    return is_idle


@dataclass
class _Owed:
    gib: float
    kept_gib: float | None = None  # what stayed in use when the victim went. None while it is stopping
    freed_gib: float = 0.0  # of memory that is no workload's. Nothing shows whose it was, so any counts as back
    most_available: float = 0.0


class Returns:
    """No second victim goes while under half of the last one's memory is back, unless memory keeps falling."""

    def __init__(self):
        self._owed, self._unowned = {}, {}

    def on_eviction(self, victim, frees):
        self._owed |= {(victim, name): _Owed(gib) for name, gib in frees.items()}

    def on_gone(self, victim, frees, kept):
        """`frees` is what it was to free by then, and `kept` the part of that which stays in use."""
        for (whose, name), owed in self._owed.items():
            if whose == victim and owed.kept_gib is None:
                owed.gib, owed.kept_gib = max(owed.gib, frees.get(name, 0)), kept.get(name, 0)

    def on_memory(self, limits):
        """After each change. For each limit: its size, what is available, and what is in use and no workload's."""
        for (victim, name), owed in list(self._owed.items()):
            total, available, unowned = limits[name]
            owed.freed_gib += max(0.0, self._unowned.get(name, 0) - unowned)
            if owed.kept_gib is None:
                continue
            most = owed.most_available = max(owed.most_available, available)
            has_fallen = most - available > min(FALL_OF_TOTAL * total, FALL_OF_AVAILABLE * most) - ROUNDING_GIB
            if has_fallen or owed.kept_gib - owed.freed_gib < owed.gib / 2 + ROUNDING_GIB:
                del self._owed[victim, name]
        self._unowned = {name: unowned for name, (_, _, unowned) in limits.items()}

    def forget(self, victim=None):
        """For a stop that did not take place or that the agent cannot know of. With no victim, for all."""
        self._owed = {key: owed for key, owed in self._owed.items() if victim is not None and key[0] != victim}

    def is_awaited(self, limit_name):
        return any(name == limit_name and owed.kept_gib is not None for (_, name), owed in self._owed.items())

    def check(self, limit_name):
        """At each eviction, but for the last resort and for a workload that goes for what it did itself."""
        promise(not self.is_awaited(limit_name), "nobody goes in vain")
