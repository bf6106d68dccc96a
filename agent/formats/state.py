"""The state file: a version, and the ledger."""

import json

from agent.formats.codec import encode, validate
from agent.formats.ledger import StoredLedger
from agent.formats.ledger_v1 import LedgerV1
from agent.policy.ledger import Ledger

VERSION = 2


def encode_state(ledger: Ledger) -> str:
    """Not indented: that takes four times as long, and a stop waits for this."""
    return encode({"version": VERSION} | vars(StoredLedger.of(ledger)))


def decode_state(content: bytes) -> Ledger:
    """Raises ValueError, KeyError or TypeError."""
    document = json.loads(content)
    if document["version"] == 1:
        return validate(LedgerV1, document).upgrade().load()
    if document["version"] == VERSION:
        return validate(StoredLedger, document).load()
    raise ValueError(f"format version {document['version']!r} is not known to this release")
