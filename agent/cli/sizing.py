"""What `capacity` and `qos` share: sizes as flags, and files or a cluster as input."""

import argparse
from collections.abc import Callable
from typing import TYPE_CHECKING, TypeVar

from agent.cli.options import add_cluster_options
from agent.common.errors import UserError
from agent.common.quantity import MIB, parse_bytes

if TYPE_CHECKING:
    from agent.kube.api import Api

T = TypeVar("T")
UNFINISHED = "status.phase!=Succeeded,status.phase!=Failed"


def flag_value(parse: Callable[[str], T]) -> Callable[[str], T]:
    """argparse would replace the parser's message with one of its own."""

    def convert(text: str) -> T:
        try:
            return parse(text)
        except UserError as error:
            raise argparse.ArgumentTypeError(str(error)) from None

    return convert


def parse_size_or_zero(text: str) -> int:
    size = parse_bytes(text)
    if 0 < size < MIB:
        number = text.strip()
        hint = f"; did you mean {number}Gi or {number}Mi?" if number[-1].isdigit() else ""
        raise UserError(f"{text!r} is less than 1Mi{hint}")
    return size


def parse_size(text: str) -> int:
    if size := parse_size_or_zero(text):
        return size
    raise UserError("must be more than 0")


def add_source_options(parser: argparse.ArgumentParser, *, namespaced: bool) -> None:
    parser.add_argument(
        "-f",
        "--filename",
        dest="files",
        action="extend",
        nargs="+",
        metavar="FILE",
        help="read YAML or JSON files, or - for standard input, instead of the cluster",
    )
    add_cluster_options(parser, namespaced=namespaced)


def connect(args: argparse.Namespace) -> "Api":
    # Imported late: the client alone takes longer to load than an offline command takes to answer.
    from agent.kube.api import Api

    return Api(args.kubeconfig, args.context, timeout=30)
