"""`record`: fetches an incident record from an agent, for `replay`."""

import argparse
import json
import sys
from collections.abc import Callable

from agent.cli.flags import add_settings, load_settings
from agent.cli.target import add_target_options, connect, wants_cluster
from agent.common.errors import UserError
from agent.common.text import printable
from agent.report.client import fetch, local_url


def configure(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "It goes to standard output: `record --node NAME | llmkube-watchdog replay -`."
    parser.add_argument("name", metavar="NAME", nargs="?", help="which record, if not the newest")
    parser.add_argument("--list", action="store_true", help="print the records' names, oldest first")
    add_target_options(parser)
    add_settings(parser, only=("port", "bind_address", "config"))


def run(args: argparse.Namespace) -> int:
    ask = _agent(args)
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


def _agent(args: argparse.Namespace) -> Callable[[str], bytes]:
    settings = load_settings(args)
    if not wants_cluster(args, "url", "port"):
        return lambda route: fetch(args.url or local_url(settings.bind_address, settings.port), route)
    from agent.kube.agents import download, find_agents

    api = connect(settings.kubeconfig, args.context)
    pods = find_agents(api, None if args.all_namespaces else args.namespace, args.node)
    if len({pod["spec"].get("nodeName") for pod in pods}) > 1:
        raise UserError("say whose record with --node; `history` shows the nodes that had incidents")
    return lambda route: download(api, pods[0], route)
