"""Keeps blocks and eviction history across restarts."""

from dataclasses import replace

from agent.common.stored_file import StoredFile
from agent.formats.state import decode_state, encode_state
from agent.policy.decide import Step
from agent.policy.handover import inherit
from agent.policy.ledger import Ledger

NAME = "state"


def read_ledger(folder: str) -> Ledger:
    return StoredFile(folder, NAME).read(decode_state) or Ledger()


class StateFile:
    def __init__(self, folder: str) -> None:
        self.file = StoredFile(folder, NAME)
        self._saved = Ledger()

    def load(self, now: float) -> Ledger:
        self._saved = self.file.load(decode_state, "starting without it") or Ledger()
        return inherit(self._saved, now)

    def save(self, step: Step) -> None:
        lasting = replace(step.state.ledger, refusals=())  # they are not stored
        if self.file.is_kept and lasting != self._saved:
            self._saved = lasting
            self.file.save(encode_state(lasting))
