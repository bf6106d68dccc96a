"""The pods and pod templates to judge, and what is known of their surroundings."""

from dataclasses import dataclass, field

from agent.common.types import Json
from agent.declared.pods import controller_reference

Key = tuple[str, str]  # a namespace and a name


@dataclass(frozen=True, slots=True)
class Subject:
    kind: str
    namespace: str
    name: str
    pod: Json  # a template is made to look like one of its pods
    controller: Json | None = None  # the kind and the metadata of the object that holds the template

    @property
    def node(self) -> str:
        return str(self.pod["spec"].get("nodeName", ""))

    @property
    def is_daemon(self) -> bool:
        return (controller_reference(self.pod) or {}).get("kind") == "DaemonSet"


@dataclass(slots=True)
class Scene:
    """The subjects, and whatever else is known that bears on their order."""

    subjects: list[Subject] = field(default_factory=list)
    services: dict[Key, Json] = field(default_factory=dict)
    priority_classes: dict[str, int] = field(default_factory=dict)  # "" is the global default
    node_bytes: dict[str, int] = field(default_factory=dict)
    usage_bytes: dict[Key, dict[str, int]] = field(default_factory=dict)  # by pod, then by container


def key_of(resource: Json, namespace: str = "") -> Key:
    """`namespace` is for an object that names none."""
    metadata = resource["metadata"]
    return metadata.get("namespace") or namespace, metadata.get("name") or metadata.get("generateName", "(unnamed)")
