"""Why a pod has its class, and the change that would make it Guaranteed."""

import math
from collections.abc import Mapping
from fractions import Fraction

from agent.common.errors import UserError
from agent.common.quantity import parse_bytes, parse_quantity
from agent.common.types import Json
from agent.declared.resources import (
    BEST_EFFORT,
    GUARANTEED,
    RESOURCES,
    containers,
    limit,
    peak,
    pod_level_request,
    request,
)

_MEMORY_UNITS = [(unit, parse_quantity(f"1{unit}")) for unit in ("Ti", "T", "Gi", "G", "Mi", "M", "Ki", "k")]


def explain(spec: Json, qos_class: str, set_in: Mapping[str, str]) -> Json:
    """A change's `container` is None for the pod's own resources. Its `value` is None where the user must choose.

    `set_in` says where to make the change, for the containers that an operator adds.
    """
    gaps: list[str] = []
    changes: list[Json] = []
    pod_level = spec.get("resources") is not None
    holders = [spec] if pod_level else containers(spec)
    for holder in holders if qos_class != GUARANTEED else ():
        lacks = []
        for resource in RESOURCES:
            asked = (pod_level_request(spec, resource) or Fraction(0)) if pod_level else request(holder, resource)
            cap = limit(holder, resource)
            if not 0 < asked == cap:
                lacks.append(_lack(resource, asked, cap))
                # Raising a request to its limit takes nothing from the workload. Lowering the limit could kill it.
                target = cap or max(asked, _containers_need(spec, resource) if pod_level else asked)
                value = written(resource, target) if target else None
                fields = [name for name, now in (("requests", asked), ("limits", cap)) if not target or now != target]
                container = None if pod_level else holder.get("name", "")
                changes += [{"container": container, "field": f"{name}.{resource}", "value": value} for name in fields]
        if lacks:
            gaps.append(f"{_title(holder, spec)} has {' and '.join(lacks)}")
    return {"reason": _reason(qos_class, gaps, pod_level), "fix": _fix(changes, set_in), "changes": changes}


def faults(spec: Json) -> list[str]:
    """Amounts that nobody means: memory in thousandths of a byte, and a request above its limit."""
    found = []
    for holder in (spec, *containers(spec)):
        if not (resources := holder.get("resources")):
            continue
        for name in ("requests", "limits"):
            try:
                parse_bytes((resources.get(name) or {}).get("memory", 0))
            except UserError as error:
                found.append(f"{_title(holder, spec)}: {name}.memory: {error}")
        for resource in RESOURCES:
            asked, cap = request(holder, resource), limit(holder, resource)
            if 0 < cap < asked:
                amounts = f"{written(resource, asked)} is above its limit of {written(resource, cap)}"
                found.append(f"{_title(holder, spec)}: the {resource} request of {amounts}")
    return found


def _containers_need(spec: Json, resource: str) -> Fraction:
    """The pod's own limit may be below neither the containers' requests nor their limits."""
    return peak(spec, lambda container: max(request(container, resource), limit(container, resource)))


def _lack(resource: str, asked: Fraction, cap: Fraction) -> str:
    if cap:
        return f"a {resource} request of {written(resource, asked)} under a limit of {written(resource, cap)}"
    return f"no {resource} limit" if asked else f"no {resource} request or limit"


def _reason(qos_class: str, gaps: list[str], pod_level: bool) -> str:
    if gaps and (qos_class != BEST_EFFORT or pod_level):
        return "; ".join(gaps)
    if gaps:
        return "no container has a cpu or memory request or limit"
    if qos_class != GUARANTEED:
        return "the API server gave it this class when it was created"
    return f"{'the pod' if pod_level else 'every container'} has cpu and memory limits, and requests equal to them"


def _fix(changes: list[Json], set_in: Mapping[str, str]) -> str | None:
    steps: dict[str | None, list[str]] = {}
    for change in changes:
        if change["value"]:
            steps.setdefault(change["container"], []).append(f"{change['field']} to {change['value']}")
        elif change["field"].startswith("limits."):
            steps.setdefault(change["container"], []).append(f"{change['field']} and an equal request")
    places = {name: "spec.resources" if name is None else set_in.get(name, name) for name in steps}
    return "; ".join(f"in {places[name]}, set {', '.join(steps[name])}" for name in steps) or None


def _title(holder: Json, spec: Json) -> str:
    return "spec.resources" if holder is spec else f"container {holder.get('name', '(unnamed)')}"


def written(resource: str, amount: Fraction) -> str:
    """The amount exactly, as it would stand in a manifest."""
    if amount.denominator != 1:
        return f"{math.ceil(amount * 1000)}m"
    units = _MEMORY_UNITS if resource == "memory" and amount else []
    return next(
        (f"{amount / size}{unit}" for unit, size in units if amount.numerator % size.numerator == 0), str(amount)
    )
