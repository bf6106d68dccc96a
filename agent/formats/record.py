"""An incident record: a header line, then one line for each step.

A step holds three ledgers, which seldom differ from those of the step before. So the one `before` is stored as its
changes from the new one. A line with the key `follows` stores the other two as their changes from the line before it.
"""

from dataclasses import dataclass
from typing import Any

from agent.common.errors import UserError
from agent.common.types import Json
from agent.formats.codec import encode, fields_of, shape_errors, unknown_version, validate
from agent.formats.ledger_changes import as_changes, from_changes
from agent.formats.migrations import step_from_v1, step_from_v2
from agent.policy.config import Policy
from agent.policy.decide import Step
from agent.policy.ledger import Ledger
from agent.policy.snapshot import kind_of

FORMAT = "llmkube-watchdog-record"
VERSION = 3


class LostBaseError(UserError):
    """The line is whole, but it follows one that is damaged or missing."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Header:
    format: str = FORMAT
    version: int = VERSION
    agent_version: str
    node: str
    policy: Policy


def encode_header(header: Header) -> bytes:
    return encode(header).encode() + b"\n"


def encode_step(step: Step, previous: Step | None = None) -> bytes:
    """Without the `previous` step of the same file, the line can be read by itself."""
    line = fields_of(step)
    line["before"] = fields_of(step.before) | {"ledger": as_changes(step.before.ledger, step.state.ledger)}
    if previous:
        found = as_changes(step.snapshot.inventory.found, previous.snapshot.inventory.found)
        inventory = fields_of(step.snapshot.inventory) | {"found": found}
        line["snapshot"] = fields_of(step.snapshot) | {"inventory": inventory}
        line["state"] = fields_of(step.state) | {"ledger": as_changes(step.state.ledger, previous.state.ledger)}
        line["follows"] = previous.snapshot.at
    return encode(line).encode() + b"\n"


def decode_header(document: object) -> Header:
    """Raises ValueError."""
    if not isinstance(document, dict) or document.get("format") != FORMAT:
        raise UserError("not the header of an incident record")
    if str(document.get("version")) not in ("1", "2", str(VERSION)):
        raise unknown_version(document.get("version"))
    return validate(Header, document, refuse_unknown_keys=True)


def decode_step(line: Any, header: Header, previous: Step | None = None) -> Step:
    """`previous` is the last step that could be read. Raises ValueError."""
    with shape_errors():
        if header.version == VERSION:
            _restore_ledgers(line, previous)
        else:
            line = step_from_v2(step_from_v1(line) if header.version == 1 else line)
    step = validate(Step, line, refuse_unknown_keys=True)
    for limit in step.snapshot.memory.limits:
        kind_of(limit.name)  # raises ValueError for a kind that this release does not know
    return step


def _restore_ledgers(line: Json, previous: Step | None) -> None:
    before, state, inventory = line["before"], line["state"], line["snapshot"]["inventory"]
    if "follows" in line:
        if not previous or line.pop("follows") != previous.snapshot.at:
            raise LostBaseError("it follows a line that is lost, as may the next few")
        inventory["found"] = from_changes(inventory["found"], previous.snapshot.inventory.found)
        state["ledger"] = from_changes(state["ledger"], previous.state.ledger)
    state["ledger"] = validate(Ledger, state["ledger"], refuse_unknown_keys=True)
    before["ledger"] = from_changes(before["ledger"], state["ledger"])
