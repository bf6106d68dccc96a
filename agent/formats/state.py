"""The state file: a version, and the ledger."""

from agent.common.types import Json
from agent.formats.codec import decode, encode, fields_of, validate
from agent.formats.migrations import ledger_from_v1, ledger_from_v2, renamed, update_workloads, without
from agent.policy.ledger import Ledger

VERSION = 2


def encode_state(ledger: Ledger) -> str:
    """Refusals are left out: a new agent tries every victim afresh."""
    stored = renamed(without(fields_of(ledger), "refusals"), history="evictions")
    return encode({"version": VERSION} | stored)


def decode_state(content: bytes) -> Ledger:
    """Raises ValueError."""
    return decode(content, {1: open_ledger_v1, 2: _open_ledger_v2})


def open_ledger_v1(document: Json) -> Ledger:
    update_workloads(document)
    return _open_ledger_v2(ledger_from_v1(document))


def _open_ledger_v2(document: Json) -> Ledger:
    return validate(Ledger, ledger_from_v2(document))
