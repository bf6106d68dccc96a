"""Who holds memory and is not managed: on one node when the guard holds fire, and in a whole cluster."""

import shlex
from collections.abc import Iterable

from agent.common.quantity import format_bytes
from agent.common.text import printable
from agent.common.types import Json
from agent.policy.config import Mode, Policy
from agent.policy.snapshot import Snapshot

MAX_LISTED = 5


def explain_outsiders(snapshot: Snapshot, policy: Policy) -> list[str]:
    """One sentence, or none."""
    if not (holders := snapshot.outsiders):
        return []
    names = (
        f"{each.name} ({f'pid {each.pid}, ' if each.pid else ''}{format_bytes(each.size_bytes)})" for each in holders
    )
    flags = dict.fromkeys(f"--manage {shlex.quote(each.selector)}" for each in holders if each.selector)
    fix = f"{' '.join(flags)} would manage such pods" if flags else "no --manage selector can take them in"
    if policy.mode == Mode.HOST:
        fix = "an entry under `workloads` in the config file would manage one"
    return [printable(f"the largest unmanaged holders when the guard held fire: {', '.join(names)}; {fix}")]


def largest_unmanaged(statuses: Iterable[Json]) -> list[Json]:
    """From each agent's status. The largest pod stands for all that share its selector."""
    pods = [pod for status in statuses for pod in status["unmanaged"]]
    largest: dict[str, Json] = {}
    for pod in sorted(pods, key=lambda pod: -pod["resident_bytes"]):
        largest.setdefault(pod["selector"] or f"{pod['namespace']}/{pod['name']}", pod)
    return list(largest.values())[:MAX_LISTED]
