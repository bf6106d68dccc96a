"""RayCluster, and RayService, RayJob and RayCronJob, which hold one."""

from collections.abc import Iterator

from agent.capacity.manifests import Manifest
from agent.capacity.qos.pod_schema import Resources
from agent.capacity.qos.subjects import Subject
from agent.capacity.qos.templates import Files, find_templates, metadata_of, subject_of, with_container, with_metadata
from agent.capacity.schema import Fields
from agent.declared.stacks import RAY_CLUSTER

# The containers that KubeRay adds. Their requests equal these limits.
_AUTOSCALER = {"limits": {"cpu": "500m", "memory": "512Mi"}}
_WAIT_FOR_HEAD = {"limits": {"cpu": "200m", "memory": "256Mi"}}


class _AutoscalerOptions(Fields):
    resources: Resources | None = None


class _Cluster(Fields):
    enable_in_tree_autoscaling: bool = False
    autoscaler_options: _AutoscalerOptions = _AutoscalerOptions()


def subjects(manifest: Manifest, files: Files) -> Iterator[Subject]:
    name = metadata_of(manifest).get("name", "")
    for template in find_templates(manifest):
        pod = with_metadata(template.pod, "labels", {RAY_CLUSTER: name})
        if head := template.up_to("headGroupSpec"):
            cluster = manifest.read(_Cluster, head[:-1])
            if cluster.enable_in_tree_autoscaling:
                own = cluster.autoscaler_options.resources
                pod = with_container(pod, "containers", "autoscaler", own.as_json() if own else _AUTOSCALER)
        elif template.up_to("workerGroupSpecs"):
            pod = with_container(pod, "initContainers", "wait-gcs-ready", _WAIT_FOR_HEAD)
        else:  # a RayJob's submitter is not part of the cluster
            yield subject_of(manifest, template.pod, files.namespace, part=template.part)
            continue
        set_in = {"autoscaler": "autoscalerOptions.resources"}
        yield subject_of(manifest, pod, files.namespace, part=template.part, needs_memory_request=True, set_in=set_in)
