"""What the histories put to the test. A promise that nothing puts to the test would hold too."""

from itertools import groupby

from agent.ladder import Rung
from agent.policy.reasons import Skip, Trigger

EVERYTHING = [
    (kind, str(name)) for kind, names in (("trigger", Trigger), ("rung", Rung), ("skip", Skip)) for name in names
]


def never_occurred(mode, coverage):
    """The triggers, rungs and skip reasons that this mode can have, and did not."""
    return [" ".join(each) for each in EVERYTHING if each not in mode.cannot_have and not coverage[each]]


def summary(mode, coverage):
    """A line for each kind of thing that was counted, with the triggers, rungs and skip reasons last."""
    others = sorted(coverage.keys() - EVERYTHING)
    possible = [each for each in EVERYTHING if each not in mode.cannot_have or coverage[each]]
    for kind, names in groupby((*others, *possible), lambda each: each[0]):
        yield f"{kind}: " + ", ".join(f"{name} {coverage[kind, name]:,}" for _, name in names)
    yield "cannot have: " + ", ".join(" ".join(each) for each in EVERYTHING if each in mode.cannot_have)
