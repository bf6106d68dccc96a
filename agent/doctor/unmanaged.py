"""The largest pods that are not managed, and what would take them in."""

import shlex
from collections.abc import Iterable, Iterator

from agent.common.quantity import GIB, format_bytes
from agent.common.types import Json
from agent.doctor.finding import Finding, Verdict

# Every node has small system pods, and leaving those alone is right.
LARGE_BYTES = GIB


def check_unmanaged(pods: Iterable[Json]) -> Iterator[Finding]:
    """`pods` are as `status` lists them."""
    for pod in pods:
        message = f"{pod['namespace']}/{pod['name']} holds {format_bytes(pod['resident_bytes'])}, and is not managed"
        if not pod["selector"]:
            yield Finding("unmanaged", Verdict.OK, f"{message}; no selector can take it in")
            continue
        message += f"; --manage {shlex.quote(pod['selector'])} would take it in"
        if pod["resident_bytes"] < LARGE_BYTES:
            yield Finding("unmanaged", Verdict.OK, message)
        else:
            yield Finding("unmanaged", Verdict.WARN, message, "if it serves a model, add that to metalAgent.manage")
