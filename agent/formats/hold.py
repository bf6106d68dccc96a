"""The annotation in which a hold pod carries its block.

It stays at version 1, so that a hold survives a rollback, and an older `unblock` can lift it.
"""

import json

from agent.formats.codec import encode, validate
from agent.formats.ledger import StoredAttempt, StoredBlock
from agent.formats.ledger_v1 import EvictionV1, LedgerV1
from agent.policy.ledger import Attempt, Block, Ledger

VERSION = 1


def encode_hold(block: Block, attempt: Attempt | None) -> str:
    """`attempt` is the block's own, until its victim has gone."""
    stored = StoredBlock.of(block)
    entry = EvictionV1(
        id=stored.id,
        victim=stored.victim,
        at=stored.at,
        grace_seconds=0,
        stage="done",
        waiting_for=stored.waiting_for,
        repeat=stored.repeat,
        hold=stored.hold,
        bystanders=stored.bystanders,
        in_place_of=stored.in_place_of,
        trigger=stored.trigger,
        limit=stored.limit,
        room_for=stored.room_for,
    )
    if attempt:
        going_on = StoredAttempt.of(attempt)
        entry.grace_seconds = going_on.grace_seconds
        entry.stage = going_on.stage
        entry.answered_at = going_on.waiting_since
    return encode({"version": VERSION, "eviction": entry})


def decode_hold(annotation: str) -> Ledger | None:
    """A ledger with the one block and what goes with it. None if this release cannot read it."""
    try:
        document = json.loads(annotation)
        if document["version"] != VERSION:
            return None
        ledger = LedgerV1(evictions=[validate(EvictionV1, document["eviction"])]).upgrade().load()
    except (ValueError, KeyError, TypeError, RecursionError):
        return None
    return ledger if ledger.blocks else None
