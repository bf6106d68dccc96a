"""What we read of a pod, and of Kubernetes' own kinds that hold a pod template."""

from datetime import UTC, datetime
from typing import Annotated, Any

from pydantic import BeforeValidator, ConfigDict, Field, PlainSerializer

from agent.capacity.schema import Fields, Labels, Text, WholeNumber, text, word
from agent.common.quantity import parse_quantity
from agent.declared.resources import BEST_EFFORT, BURSTABLE, GUARANTEED


def _spelt(*choices: str) -> BeforeValidator:
    """Gives these values Kubernetes' own letter case, and lets any other through."""
    spellings = {choice.lower(): choice for choice in choices}
    return BeforeValidator(lambda value: spellings.get(word(value), text(value)))


def _quantity(value: object) -> str:
    parse_quantity(text(value))
    return text(value)


def _with_zone(time: datetime) -> str:
    return time.replace(tzinfo=time.tzinfo or UTC).isoformat()


def _without_devices(amounts: object) -> object:
    """Devices and huge pages have no bearing on the class."""
    if not isinstance(amounts, dict):
        return amounts
    return {name: amount for name, amount in amounts.items() if "/" not in str(name) and "hugepages-" not in word(name)}


Quantity = Annotated[str, BeforeValidator(_quantity)]


class _NamedAmounts(Fields):
    model_config = ConfigDict(extra="forbid")

    cpu: Quantity = ""
    memory: Quantity = ""
    ephemeral_storage: Any = Field(None, alias="ephemeral-storage")


_Amounts = Annotated[_NamedAmounts, BeforeValidator(_without_devices)]


class Resources(Fields):
    model_config = ConfigDict(extra="forbid")

    requests: _Amounts | None = None
    limits: _Amounts | None = None
    claims: Any = None


class Container(Fields):
    name: Text = ""
    image: Text = ""
    command: list[Any] = Field(default_factory=list)
    args: list[Any] = Field(default_factory=list)
    env: Any = None
    resources: Resources | None = None
    restart_policy: Annotated[str, _spelt("Always")] = ""


class PartialPodSpec(Fields):
    """One that an operator completes, so it may have no container yet."""

    containers: list[Container] = Field(default_factory=list)
    init_containers: list[Container] = Field(default_factory=list)
    resources: Resources | None = None
    overhead: _Amounts | None = None
    node_name: Text = ""
    priority: WholeNumber | None = None
    priority_class_name: Text = ""


class PodSpec(PartialPodSpec):
    containers: list[Container] = Field(min_length=1)


class Metadata(Fields):
    name: Text = ""
    generate_name: Text = ""
    namespace: Text = ""
    labels: Labels = Field(default_factory=dict)
    annotations: Labels = Field(default_factory=dict)


class Object(Fields):
    metadata: Metadata = Metadata()


class _OwnerReference(Fields):
    kind: Annotated[str, _spelt("DaemonSet", "Node")] = ""
    name: Text = ""
    controller: bool = False


class _PodMetadata(Metadata):
    owner_references: list[_OwnerReference] = Field(default_factory=list)


class _ContainerStatus(Fields):
    name: Text = ""
    resources: Resources | None = None


class _PodStatus(Fields):
    phase: Annotated[str, _spelt("Succeeded", "Failed")] = ""
    start_time: Annotated[datetime, PlainSerializer(_with_zone)] | None = None
    qos_class: Annotated[str, _spelt(GUARANTEED, BURSTABLE, BEST_EFFORT)] = ""
    container_statuses: list[_ContainerStatus] = Field(default_factory=list)
    init_container_statuses: list[_ContainerStatus] = Field(default_factory=list)


class Pod(Fields):
    """A pod, or a template of one."""

    metadata: _PodMetadata = _PodMetadata()
    spec: PodSpec
    status: _PodStatus = _PodStatus()


class PodTemplate(Fields):
    template: Pod


class Controller(Fields):
    """A Deployment, a Job and their like."""

    spec: PodTemplate


class CronJobSpec(Fields):
    job_template: Controller


class PriorityClass(Fields):
    metadata: Metadata
    value: WholeNumber
    global_default: bool = False
