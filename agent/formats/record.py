"""An incident record: a header line, then one line for each step."""

from dataclasses import dataclass

from agent.common.errors import UserError
from agent.formats.codec import encode, validate, validate_json
from agent.formats.policy import StoredPolicy
from agent.formats.step import StoredStep
from agent.formats.step_v1 import StepV1
from agent.policy.config import Policy
from agent.policy.decide import Step

FORMAT = "llmkube-watchdog-record"
VERSION = 2


@dataclass(frozen=True, slots=True, kw_only=True)
class Header:
    agent_version: str
    node: str
    policy: Policy
    version: int = VERSION


@dataclass(kw_only=True)
class StoredHeader:
    format: str
    version: int
    agent_version: str
    node: str
    policy: StoredPolicy


def encode_header(header: Header) -> bytes:
    policy = StoredPolicy.of(header.policy)
    stored = StoredHeader(
        format=FORMAT, version=VERSION, agent_version=header.agent_version, node=header.node, policy=policy
    )
    return encode(stored).encode() + b"\n"


def encode_step(step: Step) -> bytes:
    return encode(StoredStep.of(step)).encode() + b"\n"


def decode_header(document: object) -> Header:
    """Raises ValueError."""
    if not isinstance(document, dict) or document.get("format") != FORMAT:
        raise UserError("not the header of an incident record")
    if str(document.get("version")) not in ("1", str(VERSION)):
        raise UserError(f"format version {document.get('version')!r:.40} is not known to this release")
    stored = validate(StoredHeader, document, refuse_unknown_keys=True)
    policy = stored.policy.load()
    return Header(agent_version=stored.agent_version, node=stored.node, policy=policy, version=stored.version)


def decode_step(document: object, header: Header) -> Step:
    """Raises ValueError."""
    if header.version == 1:
        return validate(StepV1, document, refuse_unknown_keys=True).upgrade().load()
    return validate(StoredStep, document, refuse_unknown_keys=True).load()


def decode_step_as_written(line: str, header: Header) -> Step:
    """The quick way, for nearly every line that an agent writes. Raises ValueError for any other."""
    stored = validate_json(StepV1, line).upgrade() if header.version == 1 else validate_json(StoredStep, line)
    return stored.load()
