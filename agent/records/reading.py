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
MAX_DAMAGED_LINES = 100
_LAST_DATE_SECONDS = 2**37
_ENUMS = {"format", "mode", "priority", "respawn_policy", "result", "skip", "stage", "trigger", "waiting_for"}


@dataclass(frozen=True, slots=True)
class DamagedLine:
    number: int
    cause: str


@dataclass(frozen=True, slots=True)
class Record:
    header: Header
    steps: list[Step]
    is_cut: bool  # its last line was incomplete
    damaged: list[DamagedLine]  # other lines that could not be read, and are left out


def read_record(path: str) -> Record:
    content = read_bytes(path, MAX_READ_BYTES)
    text = content.decode(json.detect_encoding(content), errors="replace")
    lines = [(number, line) for number, line in enumerate(text.split("\n"), 1) if line.strip()]
    steps: list[Step] = []
    damaged: list[DamagedLine] = []
    header = None
    is_cut = False
    for number, line in lines:
        try:
            entry = _decode(line, header)
        except (ValueError, RecursionError) as error:
            if not header:
                raise _refusal(path, number, _cause(error)) from None
            is_cut = isinstance(error, json.JSONDecodeError) and number == lines[-1][0]
            if not is_cut:
                damaged.append(DamagedLine(number, _cause(error)))
            if len(damaged) > MAX_DAMAGED_LINES:
                break
            continue
        if conflict := _conflict(entry, header, steps):
            raise _refusal(path, number, conflict)
        if isinstance(entry, Header):
            header = entry
        else:
            steps.append(entry)
    if len(damaged) > MAX_DAMAGED_LINES:
        cause = f"{damaged[0].cause} (more than {MAX_DAMAGED_LINES} lines cannot be read)"
        raise _refusal(path, damaged[0].number, cause)
    if damaged and not steps:
        raise _refusal(path, damaged[0].number, damaged[0].cause)
    if not header or not steps:
        raise UserError(f"{file_name(path)}: holds no complete step of an incident record")
    return Record(header, steps, is_cut, damaged)


def _decode(line: str, header: Header | None) -> Header | Step:
    document = json.loads(line, object_hook=_tidy)
    if not header or (isinstance(document, dict) and "format" in document):
        return decode_header(document)
    step = decode_step(document, header)
    if not 0 <= step.snapshot.at < _LAST_DATE_SECONDS:
        raise UserError("snapshot.at is not a time in seconds")
    return step


def _conflict(entry: Header | Step, header: Header | None, steps: list[Step]) -> str | None:
    """Why a line that is whole cannot follow those before it. That comes of joining the wrong files."""
    if isinstance(entry, Header):
        if header and entry != header:
            return "a record of another node or with other settings begins here; replay it apart"
    elif steps and entry.snapshot.at < steps[-1].snapshot.at:
        return "snapshot.at is earlier than that of the step before it"
    return None


def _refusal(path: str, line_number: int, cause: str) -> UserError:
    return UserError(f"{file_name(path)}, line {line_number}: {cause}")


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
