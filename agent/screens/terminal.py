"""What every screen shares. The running agent does not import this."""

import json
import sys
from collections.abc import Callable
from typing import Any

from rich.console import Console
from rich.table import Table
from rich.text import Text

from agent.common.text import printable
from agent.common.types import Json


def console() -> Console:
    """Honours NO_COLOR and pipes, and never reads a string as markup."""
    return Console(markup=False, emoji=False, highlight=False)


def plain(value: object, style: str = "") -> Text:
    """Any user's text, safe to print."""
    return Text(printable(str(value)), style=style)


def grid(*headings: str) -> Table:
    """A table with no lines. `>` before a heading aligns it right. Long text folds, so no part of a name is lost."""
    table = Table(box=None, pad_edge=False, header_style="dim", show_header=any(headings))
    for heading in headings:
        table.add_column(heading.lstrip(">"), justify="right" if heading.startswith(">") else "left", overflow="fold")
    return table


def title(workload: Json) -> str:
    return "/".join(filter(None, (workload["namespace"], workload["name"])))


def print_answer(output: str, document: object, show: Callable[[Any], None], if_empty: str = "") -> None:
    """`output` is the value of `-o`."""
    if output == "json":
        print(json.dumps(document, indent=2, allow_nan=False))
    elif document:
        show(document)
    if not document:
        print(if_empty, file=sys.stderr if output == "json" else sys.stdout)
