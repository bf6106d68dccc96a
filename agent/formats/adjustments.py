"""The file of the `oom_score_adj` values that the agent has changed, so that the next agent can put them back."""

import json
from dataclasses import dataclass

from agent.formats.codec import encode, validate

VERSION = 1


@dataclass(frozen=True, kw_only=True)
class Adjustment:
    workload: str  # its key
    original: int
    applied: int


def encode_adjustments(by_process: dict[str, Adjustment]) -> str:
    return encode({"version": VERSION, "adjustments": by_process})


def decode_adjustments(content: bytes) -> dict[str, Adjustment]:
    """By the process's key. Raises ValueError, KeyError or TypeError."""
    document = json.loads(content)
    if document["version"] != VERSION:
        raise ValueError(f"format version {document['version']!r} is not known to this release")
    return validate(dict[str, Adjustment], document["adjustments"])
