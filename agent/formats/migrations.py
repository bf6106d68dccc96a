"""Brings the documents of earlier versions up to date, before they are validated.

A key that a function does not name is passed on, so that a misspelt one is still refused.
"""

from typing import Any

from agent.common.types import Json

# Version 1 of the ledger had one entry for the attempt, the block and the eviction together.
_ENTRY_DEFAULTS = {"trigger": "critical", "stage": "requested", "answered_at": 0.0, "waiting_for": None}
_ATTEMPT_KEYS = ("grace_seconds", "stage", "answered_at")
_BLOCK_KEYS = ("waiting_for", "repeat", "bystanders", "in_place_of")


def ledger_from_v1(ledger: Json) -> Json:
    entries = [_ENTRY_DEFAULTS | entry for entry in ledger["evictions"]]
    return ledger | {
        "attempts": [_attempt_from_v1(entry) for entry in entries if entry["stage"] != "done"],
        "blocks": [_block_from_v1(entry) for entry in entries if entry["waiting_for"]],
        "evictions": [_eviction_from_v1(entry) for entry in entries if entry["stage"] not in ("requested", "unsure")],
    }


def _attempt_from_v1(entry: Json) -> Json:
    return renamed(without(entry, *_BLOCK_KEYS, "hold", "forgotten"), answered_at="waiting_since")


def _block_from_v1(entry: Json) -> Json:
    return without(entry, *_ATTEMPT_KEYS, "adopted", "forgotten") | {"enforced_since": entry["at"]}


def _eviction_from_v1(entry: Json) -> Json:
    return without(entry, *_ATTEMPT_KEYS, *_BLOCK_KEYS)


def ledger_from_v2(ledger: Json) -> Json:
    refusals = [renamed(refusal, attempts="tries") for refusal in ledger.get("refusals", [])]
    return renamed(ledger, evictions="history") | {"refusals": refusals}


def step_from_v1(step: Json) -> Json:
    for state in (step["before"], step["state"]):
        state["ledger"] = ledger_from_v1(state["ledger"])
    inventory, decision = step["snapshot"]["inventory"], step["decision"]
    inventory["found"] = ledger_from_v1({"evictions": inventory.get("found", [])})
    step["outcomes"] = [without(outcome, "respawn") for outcome in step["outcomes"]]
    requests = [respawn | {"trigger": "respawn"} for respawn in decision.pop("respawns", [])]
    requests += filter(None, [decision.pop("eviction", None)])
    decision["attempts"] = ledger_from_v1({"evictions": requests})["attempts"]
    return step


def step_from_v2(step: Json) -> Json:
    for state in (step["before"], step["state"]):
        state["ledger"] = ledger_from_v2(state["ledger"])
    inventory, memory = step["snapshot"]["inventory"], step["snapshot"]["memory"]
    inventory["found"] = ledger_from_v2(inventory["found"])
    memory["unreadable"] = [{"name": name, "cause": cause} for name, cause in memory.get("unreadable", {}).items()]
    memory["gpus"] = [renamed(gpu, unified="is_unified", pending="is_pending") for gpu in memory.get("gpus", [])]
    step["outcomes"] = [renamed(outcome, eviction_id="attempt_id") for outcome in step["outcomes"]]
    update_workloads(step)
    return step


def update_workloads(document: Any) -> None:
    """Changes every workload in the document in place, wherever it stands."""
    if isinstance(document, dict) and "key" in document and "size" in document:
        document.pop("former_group", None)
        if document["size"]:  # the first release counted all the device memory that was declared
            document["size"].setdefault("device_bytes", document.get("device_bytes", 0))
    elif isinstance(document, dict | list):
        for part in document.values() if isinstance(document, dict) else document:
            update_workloads(part)


def renamed(document: Json, **new_names: str) -> Json:
    return {new_names.get(key, key): value for key, value in document.items()}


def without(document: Json, *keys: str) -> Json:
    return {key: value for key, value in document.items() if key not in keys}
