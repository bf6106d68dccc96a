"""An agent's requests, from the API server's own audit log."""

import json
from collections.abc import Iterator
from typing import NamedTuple

from agent.kube.objects import parse_time
from tests.chart.release import Release


class Request(NamedTuple):
    verb: str
    resource: str
    status: int
    received_at: float
    answered_at: float

    @property
    def is_write(self) -> bool:
        return self.verb not in ("get", "list", "watch")


class Audit:
    def __init__(self, release: Release) -> None:
        self._file, self._offset = release.cluster.audit_log, 0
        self._user = f'"username":"system:serviceaccount:{release.namespace}:'

    def news(self) -> list[Request]:
        """Those since the last call. A watch counts when it begins."""
        with self._file.open("rb") as log:
            log.seek(self._offset)
            lines = log.read().rpartition(b"\n")
        self._offset += len(lines[0]) + len(lines[1])
        return list(self._parse(lines[0].decode().splitlines()))

    def _parse(self, lines: list[str]) -> Iterator[Request]:
        for entry in (json.loads(line) for line in lines if self._user in line):
            if entry["stage"] == ("ResponseStarted" if entry["verb"] == "watch" else "ResponseComplete"):
                subject = entry.get("objectRef", {})
                resource = "/".join(subject[key] for key in ("resource", "subresource") if key in subject)
                times = (parse_time(entry[key]) for key in ("requestReceivedTimestamp", "stageTimestamp"))
                yield Request(entry["verb"], resource, entry["responseStatus"]["code"], *times)
