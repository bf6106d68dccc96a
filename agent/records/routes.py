"""Serves the records, so that a node's can be fetched with no shell on it."""

import json
from contextlib import suppress

from agent.records.folder import RecordFolder
from agent.report.server import JSON, TEXT, Response


def list_records(folder: RecordFolder | None) -> Response:
    return 200, JSON, json.dumps({"recording": bool(folder), "records": folder.names() if folder else []}).encode()


def one_record(folder: RecordFolder | None, name: str) -> Response:
    with suppress(OSError):
        if folder and name in folder.names():
            return 200, "application/jsonl", (folder.path / name).open("rb")
    return 404, TEXT, b"there is no such record\n"
