"""The kinds of vLLM's production-stack operator. Each takes one `cpu` and one `memory`, as both request and limit."""

from collections.abc import Iterator

from agent.capacity.manifests import Manifest
from agent.capacity.qos.pod_schema import Quantity
from agent.capacity.qos.subjects import Subject
from agent.capacity.qos.templates import Files, subject_of
from agent.capacity.schema import Fields, Text
from agent.common.types import Json
from agent.declared.resources import RESOURCES

_CONTAINER_BY_KIND = {"vllmruntime": "vllm", "vllmrouter": "router", "cacheserver": "cache-server"}
_SIDECAR_DEFAULTS = {"cpu": "500m", "memory": "128Mi"}


class _Amounts(Fields):
    cpu: Quantity = ""
    memory: Quantity = ""


class _Sized(Fields):
    resources: _Amounts = _Amounts()


class _Sidecar(_Sized):
    enabled: bool = False
    name: Text = "sidecar"


class _DeploymentConfig(_Sized):
    sidecar_config: _Sidecar = _Sidecar()


class _RuntimeSpec(Fields):
    deployment_config: _DeploymentConfig


def subjects(manifest: Manifest, files: Files) -> Iterator[Subject]:
    name = _CONTAINER_BY_KIND.get(manifest.kind.lower())
    if not name:
        return
    sidecars = []
    if name == "vllm":
        config = manifest.read_spec(_RuntimeSpec).deployment_config
        amounts, field = config.resources.as_json(), "spec.deploymentConfig.resources"
        if (sidecar := config.sidecar_config).enabled:
            sidecars.append(_container(sidecar.name, _SIDECAR_DEFAULTS | sidecar.resources.as_json()))
    else:
        amounts, field = manifest.read_spec(_Sized).resources.as_json(), "spec.resources"
    pod = {"spec": {"containers": [_container(name, amounts), *sidecars]}}
    missing = [f"{field}.{resource}" for resource in RESOURCES if resource not in amounts]
    advice = {
        "fix": f"set {' and '.join(missing)}" if missing else None,
        "changes": [{"container": None, "field": path, "value": None} for path in missing],
    }
    yield subject_of(manifest, pod, files.namespace, needs_memory_request=name == "vllm", advice=advice)


def _container(name: str, amounts: Json) -> Json:
    return {"name": name, "resources": {"requests": amounts, "limits": amounts}}
