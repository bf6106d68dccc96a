"""An incident record: a header line, then one line for each step."""

from dataclasses import dataclass
from typing import Any

from agent.common.errors import UserError
from agent.formats.codec import encode, shape_errors, unknown_version, validate
from agent.formats.migrations import step_from_v1, step_from_v2
from agent.policy.config import Policy
from agent.policy.decide import Step
from agent.policy.snapshot import kind_of

FORMAT = "llmkube-watchdog-record"
VERSION = 3
_MIGRATIONS = {1: (step_from_v1, step_from_v2), 2: (step_from_v2,), VERSION: ()}


@dataclass(frozen=True, slots=True, kw_only=True)
class Header:
    format: str = FORMAT
    version: int = VERSION
    agent_version: str
    node: str
    policy: Policy


def encode_header(header: Header) -> bytes:
    return encode(header).encode() + b"\n"


def encode_step(step: Step) -> bytes:
    return encode(step).encode() + b"\n"


def decode_header(document: object) -> Header:
    """Raises ValueError."""
    if not isinstance(document, dict) or document.get("format") != FORMAT:
        raise UserError("not the header of an incident record")
    if str(document.get("version")) not in map(str, _MIGRATIONS):
        raise unknown_version(document.get("version"))
    return validate(Header, document, refuse_unknown_keys=True)


def decode_step(document: Any, header: Header) -> Step:
    """Raises ValueError."""
    with shape_errors():
        for migrate in _MIGRATIONS[header.version]:
            document = migrate(document)
    step = validate(Step, document, refuse_unknown_keys=True)
    for limit in step.snapshot.memory.limits:
        kind_of(limit.name)  # raises ValueError for a kind that this release does not know
    return step
