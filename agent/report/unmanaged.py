"""The largest unmanaged pods of a whole cluster."""

from collections.abc import Iterable

from agent.common.types import Json

MAX_LISTED = 5


def largest_unmanaged(statuses: Iterable[Json]) -> list[Json]:
    """From each agent's status. The largest pod stands for all that share its selector."""
    pods = [pod for status in statuses for pod in status["unmanaged"]]
    largest: dict[str, Json] = {}
    for pod in sorted(pods, key=lambda pod: -pod["resident_bytes"]):
        largest.setdefault(pod["selector"] or f"{pod['namespace']}/{pod['name']}", pod)
    return list(largest.values())[:MAX_LISTED]
