"""`replay`: an incident record through the rules again, with its own settings or others."""

import argparse
from dataclasses import fields, replace
from importlib.util import find_spec

from agent.cli.flags import add_settings, load_settings
from agent.cli.options import add_output_option
from agent.common.errors import UserError
from agent.common.quantity import Threshold
from agent.policy.config import Policy
from agent.records.reading import Record
from agent.records.replay import replay
from agent.records.timeline import timeline
from agent.screens.terminal import print_answer
from agent.screens.timeline import show_timeline

_RULES = {field.name for field in fields(Policy)} - {"mode"}


def configure(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "A setting that is not given keeps its recorded value, not the default shown here."
    parser.add_argument("file", metavar="FILE", help="a record from --record-dir, or - for standard input")
    parser.add_argument("--plot", metavar="PICTURE", help="also draw it, to a .png, .svg or .pdf file")
    add_output_option(parser)
    add_settings(parser, only={*_RULES, "config"})


def run(args: argparse.Namespace) -> int:
    if args.plot and not find_spec("matplotlib"):
        raise UserError("--plot needs matplotlib: install it, or this package with its [plot] extra")
    record = Record(args.file)
    recorded = record.header.policy
    steps = list(record.steps()) if args.plot else record.steps()  # only a picture needs them all at once
    result = replay(record, steps, _with_given_settings(recorded, args))
    if args.plot:
        from agent.records.plot import plot

        plot(result, [step.snapshot for step in steps], args.plot)
    print_answer(args.output, timeline(result), show_timeline)
    return int(result.policy == recorded and result.first_difference is not None)


def _with_given_settings(recorded: Policy, args: argparse.Namespace) -> Policy:
    # A threshold that is given must agree with the other one as recorded, not with its default.
    thresholds = {name: value for name in _RULES if isinstance(value := getattr(recorded, name), Threshold)}
    exact = {name: f"{level.size_bytes}B" if level.share is None else level.share for name, level in thresholds.items()}
    settings = load_settings(args, defaults=exact)
    return replace(recorded, **{name: getattr(settings, name) for name in _RULES & settings.model_fields_set})
