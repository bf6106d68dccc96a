"""The file of the starts that the agent owes: each service that it has stopped, and the block that this waits for."""

from dataclasses import dataclass

from agent.formats.codec import decode, encode, validate
from agent.policy.ledger import Block

VERSION = 1


@dataclass(frozen=True, kw_only=True)
class StoredStart:
    block_id: str
    workload: str
    group: str
    supervisor: str  # empty for an entry's startCommand, which is looked up in the config file and never stored
    service: str
    user: int | None = None
    run: str = ""
    setup: str = ""
    block: Block | None = None  # as it was at the stop, in case the state file is lost


def encode_starts(starts: list[StoredStart]) -> str:
    return encode({"version": VERSION, "starts": starts})


def decode_starts(content: bytes) -> list[StoredStart]:
    """Raises ValueError."""
    return decode(content, {VERSION: lambda document: validate(list[StoredStart], document["starts"])})
