"""The file of the `oom_score_adj` values that the agent has changed, so that the next agent can put them back."""

from dataclasses import dataclass

from agent.formats.codec import decode, encode, validate

VERSION = 1


@dataclass(frozen=True, kw_only=True)
class Adjustment:
    workload: str  # its key
    original: int
    applied: int


def encode_adjustments(by_process: dict[str, Adjustment]) -> str:
    return encode({"version": VERSION, "adjustments": by_process})


def decode_adjustments(content: bytes) -> dict[str, Adjustment]:
    """By the process's key. Raises ValueError."""
    return decode(content, {VERSION: lambda document: validate(dict[str, Adjustment], document["adjustments"])})
