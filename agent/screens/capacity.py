"""The screens of `capacity`. Each shows the document that `-o json` prints."""

from rich.table import Table

from agent.common.quantity import GIB, MIB
from agent.common.types import Json
from agent.screens.terminal import console, plain

ROWS_AT_EACH_END = 10


def show_estimate(estimate: Json) -> None:
    out = console()
    machine = " ".join(filter(None, (estimate["provider"], estimate["instance_type"])))
    pods = f", up to {estimate['max_pods']} pods" if estimate["max_pods"] else ""
    out.print(plain(f"Estimate for {machine}{pods}", "bold"), "", sep="\n")
    out.print(_deductions(estimate), "", _levels(estimate["thresholds"]), "")
    largest = estimate["max_workload_memory_bytes"]
    for note in estimate["notes"]:
        out.print(plain(note, "dim"))
    if estimate["fits"] is not None:
        asked = estimate["fits_memory_bytes"]
        if estimate["fits"]:
            out.print(plain(f"Yes: {_mib(asked)} MiB fits, with {_mib(largest - asked)} MiB to spare.", "bold green"))
        else:
            out.print(plain(f"No: {_mib(asked)} MiB does not fit. It is {_mib(asked - largest)} MiB over.", "bold red"))


def _deductions(estimate: Json) -> Table:
    def cpu(key: str, sign: str = "") -> str:
        return "" if estimate[key] is None else f"{sign}{estimate[key]}m"

    def total(title: str, key: str, millicores: str = "") -> None:
        table.add_row(title, _mib(estimate[key]), millicores, style="bold")

    def less(title: str, key: str, millicores: str = "") -> None:
        if estimate[key] or millicores:
            table.add_row(f"  {title}", f"-{_mib(estimate[key])}", millicores)

    table = _table("", "Memory (MiB)", "CPU" if estimate["cpu_millicores"] else "")
    total("Nominal size", "nominal_memory_bytes", cpu("cpu_millicores"))
    if estimate["vm_overhead_bytes"]:
        less("VM overhead", "vm_overhead_bytes")
        total(f"Capacity ({'given' if estimate['capacity_is_measured'] else 'estimated'})", "capacity_memory_bytes")
    less("Reserved for Kubernetes", "kube_reserved_bytes", cpu("reserved_cpu_millicores", "-"))
    less("Reserved for the system", "system_reserved_bytes")
    less("Eviction threshold", "eviction_threshold_bytes")
    total("Allocatable", "allocatable_memory_bytes", cpu("allocatable_cpu_millicores"))
    less("Sidecars", "sidecar_overhead_bytes")
    total("Largest workload", "max_workload_memory_bytes")
    return table


def _levels(thresholds: Json) -> Table:
    levels = (f"Warning ({thresholds['warning']})", f"Critical ({thresholds['critical']})")
    table = _table("Watchdog (MiB in use)", "Limit", *levels)
    for title, key in (("The host", "host"), ("All pods together", "pods")):
        limit = thresholds[key]
        above = (f"above {limit[f'{level}_above_bytes'] // MIB}" for level in ("warning", "critical"))
        table.add_row(title, _mib(limit["limit_bytes"]), *above)
    return table


def show_nodepools(pools: list[Json], everything: bool) -> None:
    out = console()
    for pool in pools:
        rows = pool["instance_types"]
        count = f"{len(rows)} instance type{'' if len(rows) == 1 else 's'}"
        out.print(plain(f"NodePool {pool['name']}: {count}, {pool['ami_family']}", "bold"))
        if rows:
            out.print(_instance_types(rows, everything))
        for note in pool["notes"]:
            out.print(plain(note, "dim"))
        for error in pool["errors"]:
            out.print(plain(f"Error: {error}", "red"))
        out.print()
    if row := next((row for pool in pools for row in pool["instance_types"]), None):
        formula, sidecars = pools[0]["formula"].title(), _mib(row["sidecar_overhead_bytes"])
        out.print(plain(f"Estimates in MiB by {formula}'s formula, with {sidecars} MiB for sidecars.", "dim"))


def _instance_types(rows: list[Json], everything: bool) -> Table:
    table = _table("Instance type", "vCPU", "EC2 memory", "Max pods", "Available", "Largest workload")
    hidden = range(0) if everything else range(ROWS_AT_EACH_END, len(rows) - ROWS_AT_EACH_END)
    for index, row in enumerate(rows):
        if index not in hidden:
            table.add_row(
                plain(row["instance_type"]),
                str((row["cpu_millicores"] or 0) // 1000),
                _mib(row["nominal_memory_bytes"]),
                str(row["max_pods"]),
                _mib(row["allocatable_memory_bytes"]),
                _mib(row["max_workload_memory_bytes"]),
            )
        elif index == hidden.start:
            table.add_row(f"{len(hidden)} more (--all)", style="dim")
    return table


def show_nodes(pools: list[Json]) -> None:
    table = _table("Pool and node", "Capacity", "Alloc.", "Requests", "Limits", "Over-\ncommit", "Largest\npod")
    for pool in pools:
        table.add_row(plain(pool["name"] or "(no pool)"), *_node_figures(pool), style="bold")
        for node in pool["nodes"]:
            table.add_row(plain(f"  {node['name']}"), *_node_figures(node))
    out = console()
    out.print(table, "")
    out.print(plain("Memory in GiB, as the nodes report it. Overcommit is limits over allocatable.", "dim"))
    if any(pool["pods_without_memory_limit"] for pool in pools):
        out.print(plain("+ marks pods with no memory limit, which can take more.", "dim"))


def _node_figures(row: Json) -> list[str]:
    capacity, allocatable, requests, limits = (
        f"{row[f'{key}_memory_bytes'] / GIB:.1f}" for key in ("capacity", "allocatable", "requests", "limits")
    )
    limits += "+" if row["pods_without_memory_limit"] else " "
    overcommit = "" if row["memory_overcommit"] is None else f"{row['memory_overcommit']:.0%}"
    # Rounded down, so that a pod of the size shown does fit.
    largest = (row.get("closed") or "").replace("_", " ") or f"{row['largest_pod_memory_bytes'] * 10 // GIB / 10:.1f}"
    return [capacity, allocatable, requests, limits, overcommit, largest]


def _table(title: str, *figures: str) -> Table:
    table = Table(box=None, pad_edge=False, header_style="dim")
    table.add_column(title, overflow="fold")
    for heading in figures:
        table.add_column(heading, justify="right", no_wrap=True)
    return table


def _mib(size_bytes: int) -> str:
    return f"{size_bytes / MIB:.1f}".removesuffix(".0")
