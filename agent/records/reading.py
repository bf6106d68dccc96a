"""Reads an incident record: a header line, then one line for each step."""

import json
from dataclasses import dataclass
from typing import Any

from pydantic import ValidationError

from agent.common.documents import MAX_DEPTH, file_name, read_bytes
from agent.common.errors import UserError
from agent.common.quantity import MIB
from agent.formats.record import Header, decode_header, decode_step
from agent.policy.decide import Step

# All the records of one directory fit, so that the parts of a long episode can be joined.
MAX_READ_BYTES = 128 * MIB
_LAST_DATE_SECONDS = 2**37
_ENUMS = {"format", "mode", "priority", "respawn_policy", "result", "skip", "stage", "trigger", "waiting_for"}


@dataclass(frozen=True, slots=True)
class Record:
    header: Header
    steps: list[Step]
    is_cut: bool  # its last line was incomplete


def read_record(path: str) -> Record:
    content = read_bytes(path, MAX_READ_BYTES)
    text = content.decode(json.detect_encoding(content), errors="replace")
    lines = [(number, line) for number, line in enumerate(text.split("\n"), 1) if line.strip()]
    steps: list[Step] = []
    header, is_cut = None, False
    for number, line in lines:
        try:
            document = json.loads(line, object_hook=_tidy)
            if header and not (isinstance(document, dict) and "format" in document):
                steps.append(_step(document, header, steps[-1].snapshot.at if steps else 0))
            else:
                header = _header(document, header)
        except (ValueError, RecursionError) as error:
            is_cut = bool(header) and isinstance(error, json.JSONDecodeError) and number == lines[-1][0]
            if not is_cut:
                raise UserError(f"{file_name(path)}, line {number}: {_cause(error)}") from None
    if not header or not steps:
        raise UserError(f"{file_name(path)}: holds no complete step of an incident record")
    return Record(header, steps, is_cut)


def _header(document: Any, earlier: Header | None) -> Header:
    header = decode_header(document)
    if earlier and header != earlier:
        raise UserError("a record of another node or with other settings begins here; replay it apart")
    return header


def _step(document: Any, header: Header, earliest: float) -> Step:
    step = decode_step(document, header)
    if not earliest <= step.snapshot.at < _LAST_DATE_SECONDS:
        raise UserError("snapshot.at is not a time, in seconds, that follows the step before it")
    return step


def _tidy(values: dict[str, Any]) -> dict[str, Any]:
    """Keys and fixed words in any letter case, and no number that arithmetic would overflow on."""
    tidy = {key.strip().lower(): value for key, value in values.items()}
    for key, value in tidy.items():
        if isinstance(value, str) and key in _ENUMS:
            tidy[key] = value.strip().lower()
        elif isinstance(value, int | float) and abs(value) > 2**63:
            raise UserError(f"{key:.40} is past the limit of 2^63")
    return tidy


def _cause(error: Exception) -> str:
    if isinstance(error, ValidationError):
        # A misspelt key also leaves one missing, and it is the better clue.
        first = min(error.errors(), key=lambda fault: fault["type"] == "missing")
        problem = "unknown key" if first["type"] == "unexpected_keyword_argument" else first["msg"].lower()
        return f"{'.'.join(map(str, first['loc'][1:])) or 'the line':.100}: {problem}"
    if isinstance(error, json.JSONDecodeError):
        return f"not JSON at column {error.colno}; an incident record has one JSON object on each line"
    return f"deeper than the nesting limit of {MAX_DEPTH}" if isinstance(error, RecursionError) else str(error)
