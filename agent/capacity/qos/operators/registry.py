"""Who reads which custom kinds."""

from collections.abc import Callable, Iterator

from agent.capacity.manifests import Manifest
from agent.capacity.qos.operators import kserve, kserve_llm, kuberay, leader_worker_set, production_stack
from agent.capacity.qos.subjects import Subject
from agent.capacity.qos.templates import Files, as_written

Reader = Callable[[Manifest, Files], Iterator[Subject]]


def _kserve(manifest: Manifest, files: Files) -> Iterator[Subject]:
    is_llm = manifest.kind.lower().startswith("llminferenceservice")
    return kserve_llm.subjects(manifest, files) if is_llm else kserve.subjects(manifest, files)


_READER_BY_GROUP: dict[str | None, Reader] = {
    "leaderworkerset.x-k8s.io": leader_worker_set.subjects,
    "disaggregatedset.x-k8s.io": leader_worker_set.subjects,
    "ray.io": kuberay.subjects,
    kserve.GROUP: _kserve,
    "serving.kubeflow.org": _kserve,  # its name before it left Kubeflow
    "production-stack.vllm.ai": production_stack.subjects,
}
# These hold schemas, patterns and patches that look like pod templates.
_GROUPS_WITHOUT_PODS = ("apiextensions.k8s.io", "kyverno.io", "kustomize.config.k8s.io")


def custom_subjects(manifest: Manifest, files: Files) -> list[Subject]:
    if manifest.group in _GROUPS_WITHOUT_PODS:
        return []
    return list(_READER_BY_GROUP.get(manifest.group, as_written)(manifest, files))
