"""`record`: fetches an incident record from an agent, for `replay`."""

import argparse
import json
import sys

from agent.cli.flags import add_settings, load_settings
from agent.cli.target import add_target_options, one_agent
from agent.common.errors import UserError
from agent.common.text import printable


def configure(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "It goes to standard output: `record --node NAME | llmkube-watchdog replay -`."
    parser.add_argument("name", metavar="NAME", nargs="?", help="which record, if not the newest")
    parser.add_argument("--list", action="store_true", help="print the records' names, oldest first")
    add_target_options(parser)
    add_settings(parser, only=("port", "bind_address", "config"))


def run(args: argparse.Namespace) -> int:
    ask = one_agent(
        args, load_settings(args), "say whose record with --node; `history` shows the nodes that had incidents"
    )
    try:
        listing = json.loads(ask("/records"))
        is_recording, names = listing["recording"], [str(name) for name in listing["records"]]
    except (json.JSONDecodeError, UnicodeError, LookupError, TypeError):
        raise UserError("what answers there is not an llmkube-watchdog agent") from None
    if not is_recording:
        raise UserError("that agent keeps no records; see --record-dir, or the chart's persistRecords")
    if args.list:
        print(*map(printable, names), sep="\n", end="\n" * bool(names))
        return 0
    if not names:
        raise UserError("that agent has no record yet")
    if args.name and args.name not in names:
        raise UserError(f"that agent has no record named {args.name}; see --list")
    sys.stdout.buffer.write(ask(f"/records/{args.name or names[-1]}"))
    return 0
