"""A ledger, stored as its changes from another, the base.

`{"kept": [START, STOP], "with": {...}}` stands for a run of the base's entries, with the fields that have changed in
each. One crossing of a threshold changes every block alike.
"""

from typing import Any

from agent.common.errors import UserError
from agent.common.types import Json
from agent.formats.codec import fields_of
from agent.policy.ledger import Ledger


def as_changes(ledger: Ledger, base: Ledger) -> Json:
    return {
        name: _shortened(entries, getattr(base, name)) if isinstance(entries, tuple) else entries
        for name, entries in fields_of(ledger).items()
    }


def from_changes(document: Json, base: Ledger) -> Json:
    """Entries that are kept unchanged are the base's own values, which pydantic passes through."""
    return {
        name: _restored(items, getattr(base, name, ())) if isinstance(items, list) else items
        for name, items in document.items()
    }


def _shortened(entries: tuple[Any, ...], base: tuple[Any, ...]) -> list[Any]:
    positions = {_identity(entry): position for position, entry in enumerate(base)}
    items: list[Any] = []
    for entry in entries:
        if (position := positions.pop(_identity(entry), None)) is None:
            items.append(entry)
            continue
        changed = _changed_fields(entry, base[position])
        if items and _is_run(last := items[-1]) and last["kept"][1] == position and last["with"] == changed:
            last["kept"][1] += 1
        else:
            items.append({"kept": [position, position + 1], "with": changed})
    return items


def _identity(entry: object) -> object:
    return getattr(entry, "id", entry)


def _changed_fields(entry: Any, earlier: Any) -> Json:
    if entry == earlier:
        return {}
    return {name: value for name, value in fields_of(entry).items() if value != getattr(earlier, name)}


def _restored(items: list[Any], base: tuple[Any, ...]) -> list[Any]:
    entries: list[Any] = []
    for item in items:
        if not _is_run(item):
            entries.append(item)
            continue
        start, stop = item["kept"]
        # Runs that overlap could double the ledger with each line.
        if not 0 <= start < stop <= len(base) or len(entries) + stop - start > len(base) + len(items):
            raise UserError(f"kept: {start} to {stop} does not fit the ledger that it refers to")
        entries += [fields_of(entry) | item["with"] if item["with"] else entry for entry in base[start:stop]]
    return entries


def _is_run(item: object) -> bool:
    return isinstance(item, dict) and item.keys() == {"kept", "with"}
