"""LeaderWorkerSet, and DisaggregatedSet, which holds one for each role."""

from collections.abc import Iterator

from agent.capacity.manifests import Manifest
from agent.capacity.qos.pod_schema import Pod
from agent.capacity.qos.subjects import Subject
from agent.capacity.qos.templates import Files, find_templates, metadata_of, subject_of, with_metadata
from agent.capacity.schema import Count, Fields
from agent.declared.stacks import LWS_NAME, LWS_SIZE


class _Group(Fields):
    size: Count = 1
    # Declared so that a misspelling of either is refused.
    leader_template: Pod | None = None
    worker_template: Pod


def subjects(manifest: Manifest, files: Files) -> Iterator[Subject]:
    name = metadata_of(manifest).get("name", "")
    for template in find_templates(manifest):
        group = manifest.read(_Group, template.at[:-1])
        pod = with_metadata(template.pod, "labels", {LWS_NAME: name})
        pod = with_metadata(pod, "annotations", {LWS_SIZE: str(group.size)})
        yield subject_of(manifest, pod, files.namespace, part=template.part, needs_memory_request=True)
