"""A replay as a document, and the screen that shows it."""

from collections.abc import Iterator
from dataclasses import fields
from datetime import UTC, datetime

from agent.policy.changes import Kind
from agent.policy.config import Policy
from agent.policy.level import deciding_limit
from agent.policy.pods import Json
from agent.policy.quantity import format_bytes, format_seconds
from agent.report.replay import Difference, Moment, Replay, describe
from agent.report.terminal import console, grid, plain

GAP = "gap"
_STYLES = {Kind.LEVEL: "bold", Kind.EVICTED: "red", Kind.PROBLEM: "red", Kind.LIFTED: "green", GAP: "yellow"}


def timeline(replay: Replay) -> Json:
    record = replay.record
    settings = {
        each.name: (getattr(record.header.policy, each.name), getattr(replay.policy, each.name))
        for each in fields(Policy)
    }
    return {
        "node": record.header.node,
        "mode": record.header.policy.mode,
        "agent_version": record.header.agent_version,
        "started_at": record.steps[0].snapshot.at,
        "ended_at": record.steps[-1].snapshot.at,
        "steps": len(record.steps),
        "replayed_steps": len(replay.moments),
        "cut_off": record.is_cut,
        "dry_run": replay.policy.dry_run,
        "changed_settings": {
            name: {"recorded": _setting(was), "replayed": _setting(now)}
            for name, (was, now) in settings.items()
            if was != now
        },
        "events": [event for moment in replay.moments for event in _events(moment, replay.policy)],
        "first_difference": _difference(replay.first_difference),
        "first_other_action": _difference(replay.parting),
    }


def _setting(value: object) -> str:
    if isinstance(value, tuple):
        return ",".join(value) or "none"
    return f"{value:g}" if isinstance(value, float) else str(value).lower() if isinstance(value, bool) else str(value)


def _events(moment: Moment, policy: Policy) -> Iterator[Json]:
    snapshot = moment.step.snapshot
    limit = deciding_limit(moment.step.state.pressure, snapshot.memory, policy)
    when = {"at": snapshot.at, "available_bytes": limit and limit.available_bytes}
    if moment.follows_gap:
        yield when | {"event": GAP, "message": "steps before this one are missing", "reason": None, "workload": None}
    for each in moment.changes:
        workload = each.workload and each.workload.title
        yield when | {"event": each.kind, "message": each.message, "reason": each.skip, "workload": workload}


def _difference(difference: Difference | None) -> Json | None:
    if not difference:
        return None
    recorded, replayed = difference.recorded, difference.replayed
    return {"at": recorded.snapshot.at, "recorded": describe(recorded), "replayed": describe(replayed)}


def show_timeline(document: Json) -> None:
    out = console()
    began = datetime.fromtimestamp(document["started_at"], UTC)
    length = format_seconds(document["ended_at"] - document["started_at"])
    title = f"{document['node'] or 'A host'}, {began:%Y-%m-%d %H:%M:%S} UTC: {document['steps']} steps in {length}"
    out.print(plain(title, "bold"))
    changed = document["changed_settings"]
    for name, values in changed.items():
        out.print(plain(f"With --{name.replace('_', '-')}={values['replayed']}, recorded as {values['recorded']}"))
    if "eviction_enabled" in changed and document["dry_run"] and "dry_run" not in changed:
        out.print(plain("The record is of a dry run, which wins: add --dry-run=false.", "yellow"))
    table = grid("Time", ">Available", "What happened")
    for event in document["events"]:
        available = "?" if event["available_bytes"] is None else format_bytes(event["available_bytes"])
        message = event["message"] + (f" ({event['reason']})" if event["reason"] else "")
        table.add_row(_clock(event["at"]), available, plain(message, _STYLES.get(event["event"], "")))
    out.print("", table, "", sep="\n")
    for text, style in _conclusion(document):
        out.print(plain(text, style))


def _conclusion(document: Json) -> Iterator[tuple[str, str]]:
    first, parting = document["first_difference"], document["first_other_action"]
    if document["cut_off"]:
        yield "The record is cut off in its last line, which is left out.", "yellow"
    if not first:
        yield f"Every decision is as recorded, in all {document['steps']} steps.", "green"
        return
    if not document["changed_settings"]:
        version = document["agent_version"]
        yield f"The recorded settings do not reproduce it: it was edited, or the rules of {version} differ.", "red"
    differences = {"The decision first differs": first} | (
        {"The action first differs": parting} if parting not in (None, first) else {}
    )
    for title, difference in differences.items():
        yield f"{title} at {_clock(difference['at'])}.", "bold"
        yield f"  Recorded: {difference['recorded']}", ""
        yield f"  Replayed: {difference['replayed']}", ""
    if parting:
        yield "What follows is not simulated: memory would have taken another course.", "yellow"
    else:
        yield "No action differs, so the whole record was replayed.", ""


def _clock(at: float) -> str:
    return f"{datetime.fromtimestamp(at, UTC):%H:%M:%S.%f}"[:-5]
