"""The screen of `doctor`. It shows the document that `-o json` prints."""

from collections import Counter

from agent.common.types import Json
from agent.screens.terminal import console, grid, plain

_STYLES = {"ok": "green", "tip": "blue", "skipped": "cyan", "warn": "yellow", "fail": "bold red"}


def show_findings(document: Json) -> None:
    table = grid("", "", "")
    for finding in document["findings"]:
        text = plain(finding["message"])
        if finding["fix"]:
            text.append("\nTry: " if finding["verdict"] == "tip" else "\nFix: ", "bold").append(plain(finding["fix"]))
        table.add_row(plain(finding["verdict"], _STYLES[finding["verdict"]]), finding["check"], text)
    counts = Counter(finding["verdict"] for finding in document["findings"])
    tally = ", ".join(f"{counts[verdict]} {verdict}" for verdict in _STYLES if counts[verdict])
    console().print(table, "", plain(f"{document['verdict']}: {tally}.", "bold"), sep="\n")
