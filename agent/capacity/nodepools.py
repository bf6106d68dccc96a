"""What each instance type of a Karpenter NodePool offers."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from agent.capacity.budget import HARD_EVICTION_BYTES, Kubelet, Machine
from agent.capacity.ec2 import unknown_type
from agent.capacity.estimate import figures
from agent.capacity.manifests import Manifest
from agent.capacity.providers import AMI_FAMILIES, PROVIDERS
from agent.capacity.requirements import Requirement, parse_requirement
from agent.capacity.shape import Required, count, text, text_by_name, word
from agent.common.errors import UserError, did_you_mean
from agent.common.quantity import Threshold, parse_bytes, parse_quantity, parse_share
from agent.common.types import Json


def _eviction_threshold(value: object) -> Threshold:
    written = text(value)
    if written == "100%":  # the kubelet's way of turning a threshold off
        return Threshold()
    return Threshold(share=parse_share(written)) if written.endswith("%") else Threshold(size_bytes=parse_bytes(value))


def _ami_family(value: object) -> str:
    """From `amiFamily`, or from an alias such as `al2023@latest`. v1beta1's Ubuntu counts as Custom does."""
    family = word(value).partition("@")[0].replace("ubuntu", "custom")
    if family not in AMI_FAMILIES:
        raise UserError(f"unknown AMI family {text(value)!r}{did_you_mean(family, AMI_FAMILIES)}")
    return family


_METADATA = Required({"name": Required(text)})
_RESERVED = {"memory": parse_bytes, "cpu": lambda value: math.ceil(parse_quantity(value) * 1000)}
_KUBELET = {
    "maxPods": count,
    "podsPerCore": count,
    "kubeReserved": _RESERVED,
    "systemReserved": _RESERVED,
    "evictionHard": {"memory.available": _eviction_threshold},
}
_NODE_CLASS = {
    "metadata": _METADATA,
    "spec": {"amiFamily": _ami_family, "amiSelectorTerms": [{"alias": _ami_family}], "kubelet": _KUBELET},
}
_TEMPLATE = {
    "metadata": {"labels": text_by_name},
    "spec": Required(
        {"nodeClassRef": {"name": text, "kind": text}, "requirements": [parse_requirement], "kubelet": _KUBELET}
    ),
}
_NODE_POOL = {"metadata": _METADATA, "spec": Required({"template": Required(_TEMPLATE)})}


@dataclass(frozen=True, slots=True, kw_only=True)
class Method:
    formula: str
    machines: dict[str, Machine]
    sidecar_bytes: int
    vm_overhead: float


def describe_pools(manifests: Sequence[Manifest], method: Method) -> list[Json]:
    classes = [each.read(_NODE_CLASS) for each in manifests if each.which({"EC2NodeClass": "karpenter.k8s.aws"})]
    specs = {each["metadata"]["name"]: each.get("spec", {}) for each in classes}
    pools = [each.read(_NODE_POOL) for each in manifests if each.which({"NodePool": "karpenter.sh"})]
    return [_describe(pool, specs, method) for pool in pools]


def _describe(pool: Json, node_classes: dict[str, Json], method: Method) -> Json:
    template = pool["spec"]["template"]
    reference = template["spec"].get("nodeClassRef", {})
    name, kind = reference.get("name"), reference.get("kind", "EC2NodeClass")
    node_class = node_classes.get(name) if kind.lower() == "ec2nodeclass" else None
    kubelet = _kubelet(template["spec"], node_class or {}, method.vm_overhead)
    requirements = _requirements(template, kubelet)

    notes = [f"{each.key} was not applied: the table lacks it." for each in requirements if each.is_beyond_the_table]
    if node_class is None:
        notes.append(f"{kind} {name or '(none named)'} was not read, so its settings are assumed to be the defaults.")
    families = {machine.labels.get("family") for machine in method.machines.values()}
    notes += [f"The table has no family {each}." for each in _named(requirements, "family") if each not in families]
    unknown = [each for each in _named(requirements, "type") if each not in method.machines]
    errors = [unknown_type(each, method.machines) for each in unknown]

    machines = [machine for machine in method.machines.values() if all(each.admits(machine) for each in requirements)]
    if kind.lower() not in ("ec2nodeclass", "nodeclass"):  # the second is EKS Auto Mode's
        machines, notes, errors = [], [], [f"its node class is of the kind {kind}, and only EC2 pools can be sized"]
    elif not machines and not errors:
        errors.append("no instance type meets all of its requirements")
    if method.formula == "domino":  # its check reads no kubelet setting
        kubelet = Kubelet(ami_family=kubelet.ami_family, vm_overhead=method.vm_overhead)
    rows = [figures(PROVIDERS[method.formula](machine, kubelet), method.sidecar_bytes) for machine in machines]
    return {
        "name": pool["metadata"]["name"],
        "node_class": name,
        "ami_family": kubelet.ami_family,
        "formula": method.formula,
        "instance_types": sorted(rows, key=lambda row: (row["allocatable_memory_bytes"], row["instance_type"])),
        "errors": errors,
        "notes": notes,
    }


def _requirements(template: Json, kubelet: Kubelet) -> list[Requirement]:
    """Karpenter adds the template's labels to the requirements, and has Windows images only for amd64."""
    labels = template.get("metadata", {}).get("labels", {})
    implied = [Requirement(key.lower(), "in", (value.lower(),)) for key, value in labels.items()]
    if kubelet.ami_family.startswith("windows"):
        implied.append(Requirement("kubernetes.io/arch", "in", ("amd64",)))
    return [*template["spec"].get("requirements", ()), *implied]


def _named(requirements: list[Requirement], column: str) -> list[str]:
    naming = (each for each in requirements if each.column == column and each.operator == "in")
    return sorted({value for each in naming for value in each.values})


def _kubelet(pool_spec: Json, node_class: Json, vm_overhead: float) -> Kubelet:
    """The settings are the NodePool's in v1beta1, and the EC2NodeClass's in v1."""
    settings = pool_spec.get("kubelet") or node_class.get("kubelet", {})
    aliases = (term["alias"] for term in node_class.get("amiSelectorTerms", ()) if "alias" in term)
    kube, system = settings.get("kubeReserved", {}), settings.get("systemReserved", {})
    eviction = settings.get("evictionHard", {}).get("memory.available", Threshold(size_bytes=HARD_EVICTION_BYTES))
    return Kubelet(
        max_pods=settings.get("maxPods"),
        pods_per_core=settings.get("podsPerCore", 0),
        ami_family=node_class.get("amiFamily") or next(aliases, "al2023"),
        vm_overhead=vm_overhead,
        kube_reserved_bytes=kube.get("memory"),
        kube_reserved_millicores=kube.get("cpu"),
        system_reserved_bytes=system.get("memory", 0),
        system_reserved_millicores=system.get("cpu", 0),
        hard_eviction=eviction,
    )
