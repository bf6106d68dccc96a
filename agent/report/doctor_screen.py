"""The screen of `doctor`. It shows the document that `-o json` prints."""

from collections import Counter

from agent.policy.pods import Json
from agent.report.terminal import console, grid, plain

_STYLES = {"ok": "green", "skipped": "cyan", "warn": "yellow", "fail": "bold red"}


def show_findings(document: Json) -> None:
    table = grid("", "", "")
    for each in document["findings"]:
        text = plain(each["message"])
        if each["fix"]:
            text.append("\nFix: ", "bold").append(plain(each["fix"]))
        table.add_row(plain(each["verdict"], _STYLES[each["verdict"]]), each["check"], text)
    counts = Counter(each["verdict"] for each in document["findings"])
    tally = ", ".join(f"{counts[verdict]} {verdict}" for verdict in _STYLES if counts[verdict])
    answer = "Nothing found keeps the agent from its job" if document["healthy"] else "The agent cannot do its job"
    console().print(table, "", plain(f"{answer}: {tally}.", "bold"), sep="\n")
