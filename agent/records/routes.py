"""Serves the records, so that a node's can be fetched with no shell on it."""

import json
from contextlib import suppress

from agent.records.recorder import Recorder
from agent.report.server import JSON, TEXT, Response


def list_records(recorder: Recorder | None) -> Response:
    names = recorder.folder.names() if recorder else []
    return 200, JSON, json.dumps({"recording": bool(recorder), "records": names}).encode()


def one_record(recorder: Recorder | None, name: str) -> Response:
    with suppress(OSError):
        if recorder and name in recorder.folder.names():
            return 200, "application/jsonl", (recorder.folder.path / name).open("rb")
    return 404, TEXT, b"there is no such record\n"
