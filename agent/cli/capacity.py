"""`capacity estimate`, `capacity nodepools` and `capacity nodes`."""

import argparse
import math
import re
from typing import TYPE_CHECKING

from agent.capacity.allocation import VM_OVERHEAD, Kubelet, Machine
from agent.capacity.ec2 import SHIPPED_TABLE, load_instance_types, unknown_type
from agent.capacity.estimate import Question, estimate
from agent.capacity.nodes import POOL_LABELS, describe_nodes
from agent.capacity.providers import AMI_FAMILIES, ON_EC2, PROVIDERS, sidecar_bytes
from agent.cli import sizing
from agent.cli.options import add_cluster_options, add_output_option
from agent.cli.sizing import flag_value, parse_size
from agent.common.documents import file_name
from agent.common.errors import UserError
from agent.common.quantity import parse_quantity, parse_share, parse_threshold
from agent.screens.capacity import show_estimate, show_nodepools, show_nodes
from agent.screens.terminal import print_answer

if TYPE_CHECKING:
    from agent.capacity.manifests import Manifest

MAX_CORES = 10_000  # far above any machine, and below any size of memory given here by mistake


def configure(parser: argparse.ArgumentParser) -> None:
    commands = parser.add_subparsers(required=True, metavar="{estimate,nodepools,nodes}")
    for name, summary, add_flags, answer in (
        ("estimate", "what a machine would offer, by its provider's formula; offline", _estimate_flags, _estimate),
        ("nodepools", "what each instance type of a Karpenter NodePool would offer", _nodepools_flags, _nodepools),
        ("nodes", "what the live nodes offer, and what is left", _nodes_flags, _nodes),
    ):
        command = commands.add_parser(name, help=summary, description=summary, allow_abbrev=False)
        add_flags(command)
        add_output_option(command)
        command.set_defaults(answer=answer)


def run(args: argparse.Namespace) -> int:
    status: int = args.answer(args)
    return status


def _estimate_flags(parser: argparse.ArgumentParser) -> None:
    add, size = parser.add_argument, flag_value(parse_size)
    add("--provider", required=True, type=_word, choices=PROVIDERS, metavar="NAME", help=", ".join(PROVIDERS))
    machine = parser.add_mutually_exclusive_group(required=True)
    machine.add_argument("--memory", type=size, metavar="SIZE", help="the nominal memory, such as 8Gi")
    machine.add_argument("--instance-type", type=_word, metavar="TYPE", help="an EC2 type, such as m5.large")
    add("--cpu", type=flag_value(_parse_millicores), metavar="CORES", help="the cores, with --memory")
    add("--capacity", type=size, metavar="SIZE", help="the memory that the kernel really reports")
    pods_help = "default: what the EC2 type's network allows, 250 on aks, else 110"
    add("--max-pods", type=flag_value(_parse_count), metavar="N", help=pods_help)
    add("--ami-family", type=_word, choices=AMI_FAMILIES, default="al2023", metavar="NAME", help="default: al2023")
    add("--fits", type=size, metavar="SIZE", help="answer whether a workload of this size fits; exit with 1 if not")
    for level, default in (("warning", "20%"), ("critical", "10%")):
        text = f"the watchdog's {level} threshold (default: {default}%)"
        add(f"--memory-pressure-{level}", type=flag_value(parse_threshold), default=default, metavar="VALUE", help=text)
    _formula_flags(parser)


def _nodepools_flags(parser: argparse.ArgumentParser) -> None:
    sizing.add_source_options(parser, namespaced=False)
    add = parser.add_argument
    add("--formula", type=_word, choices=("karpenter", "domino"), default="karpenter", help="default: karpenter")
    add("--all", action="store_true", help="show every instance type of a large pool, not only its two ends")
    _formula_flags(parser)


def _nodes_flags(parser: argparse.ArgumentParser) -> None:
    add_cluster_options(parser, namespaced=False)
    parser.add_argument("-l", "--selector", default="", metavar="LABELS", help="only the nodes with these labels")
    parser.add_argument("--pool-label", metavar="KEY", help="the label that names a pool (default: the provider's)")


def _formula_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--sidecar-overhead",
        type=flag_value(sizing.parse_size_or_zero),
        metavar="SIZE",
        help="what sidecars and DaemonSets take beside the workload (default: 2574Mi for domino, else 0)",
    )
    parser.add_argument(
        "--vm-memory-overhead",
        type=flag_value(parse_share),
        default=VM_OVERHEAD,
        metavar="SHARE",
        help="Karpenter's VM_MEMORY_OVERHEAD_PERCENT (default: %(default)s)",
    )
    parser.add_argument("--instance-table", default=SHIPPED_TABLE, metavar="FILE", help="a newer table of EC2 types")


def _estimate(args: argparse.Namespace) -> int:
    question = Question(
        provider=args.provider,
        machine=_machine(args),
        kubelet=Kubelet(max_pods=args.max_pods, ami_family=args.ami_family, vm_overhead=args.vm_memory_overhead),
        capacity_bytes=args.capacity,
        sidecar_bytes=sidecar_bytes(args.provider, args.sidecar_overhead),
        fits_bytes=args.fits,
        warning=args.memory_pressure_warning,
        critical=args.memory_pressure_critical,
    )
    answer = estimate(question)
    print_answer(args.output, answer, show_estimate)
    return int(answer["fits"] is False)


def _machine(args: argparse.Namespace) -> Machine:
    if args.memory:
        return Machine(args.memory, args.cpu or 0)
    if args.provider not in ON_EC2:
        raise UserError(f"--instance-type knows only EC2 types; for {args.provider} give --memory and --cpu")
    if args.cpu:
        raise UserError("--cpu goes with --memory; an instance type has its own")
    machines = load_instance_types(args.instance_table)
    if args.instance_type not in machines:
        raise UserError(unknown_type(args.instance_type, machines))
    return machines[args.instance_type]


def _nodepools(args: argparse.Namespace) -> int:
    # Imported late: they load pydantic, which `estimate` should not wait for.
    from agent.capacity.manifests import read_manifests
    from agent.capacity.nodepools import Method, describe_pools

    method = Method(
        formula=args.formula,
        machines=load_instance_types(args.instance_table),
        sidecar_bytes=sidecar_bytes(args.formula, args.sidecar_overhead),
        vm_overhead=args.vm_memory_overhead,
    )
    manifests = read_manifests(args.files) if args.files else _karpenter_objects(args)
    pools = describe_pools(manifests or (), method)
    if args.files and not pools:
        raise UserError(f"no NodePool in {', '.join(map(file_name, args.files))}")
    sentence = "Karpenter is not installed in this cluster." if manifests is None else "This cluster has no NodePools."
    print_answer(args.output, pools, lambda pools: show_nodepools(pools, args.all), sentence)
    return int(any(pool["errors"] for pool in pools))


def _karpenter_objects(args: argparse.Namespace) -> "list[Manifest] | None":
    from agent.capacity.manifests import Manifest
    from agent.kube.api import path

    api = sizing.connect(args)
    for version in ("v1", "v1beta1"):
        if (pools := api.find_all(path(f"karpenter.sh/{version}", "nodepools"))) is not None:
            classes = api.find_all(path(f"karpenter.k8s.aws/{version}", "ec2nodeclasses")) or []
            objects = pools + classes
            return [Manifest(f"{body['kind']} {body['metadata']['name']}", body["kind"], body) for body in objects]
    return None


def _nodes(args: argparse.Namespace) -> int:
    from agent.kube.api import path

    api = sizing.connect(args)
    nodes = api.items(path("v1", "nodes"), labelSelector=args.selector)
    pods = api.items(path("v1", "pods"), fieldSelector=sizing.UNFINISHED)
    pools = describe_nodes(nodes, pods, [args.pool_label] if args.pool_label else POOL_LABELS)
    print_answer(args.output, pools, show_nodes, "No nodes found.")
    return 0


def _word(text: str) -> str:
    return text.strip().lower()


def _parse_count(text: str) -> int:
    if whole := re.fullmatch(r"(\d{1,18})(?:\.0*)?", text.strip()):
        return int(whole[1])
    raise UserError(f"{text!r} is not a whole number, such as 110")


def _parse_millicores(text: str) -> int:
    cores = parse_quantity(text)
    if not 0 < cores <= MAX_CORES:
        raise UserError(f"{text!r} is not a number of cores, such as 4")
    return math.ceil(cores * 1000)
