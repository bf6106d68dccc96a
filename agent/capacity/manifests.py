"""The Kubernetes objects in users' files, each with its place, so that an error can point at it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from agent.capacity.shape import anything, conform, text
from agent.documents import file_name, read_documents
from agent.policy.errors import UserError
from agent.policy.pods import Json


@dataclass(frozen=True, slots=True)
class Manifest:
    place: str
    kind: str  # as written
    body: Any

    def is_a(self, kind: str) -> bool:
        return self.kind.lower() == kind.lower()

    def read(self, shape: Json) -> Json:
        try:
            fields: Json = conform(self.body, shape)
        except UserError as error:
            raise self.error(str(error)) from None
        return fields

    def error(self, problem: str) -> UserError:
        return UserError(f"{self.place}: {problem}")


def read_manifests(paths: Sequence[str]) -> list[Manifest]:
    """Every object, with Lists opened."""
    manifests: list[Manifest] = []
    for path in paths:
        name = file_name(path)
        documents = [(number, each) for number, each in enumerate(read_documents(path), 1) if each not in (None, {})]
        if not documents:
            # Most likely the command before the pipe failed, and a check must not pass on that.
            raise UserError(f"{name} is empty")
        for number, document in documents:
            manifests += _objects(Manifest(f"{name}, document {number}", "", document))
    return manifests


def _objects(manifest: Manifest) -> Iterator[Manifest]:
    if isinstance(manifest.body, list):  # as `jq .items` prints
        kind, items = "List", manifest.body
    else:
        kind = manifest.read({"kind": text}).get("kind", manifest.kind)
        if not kind:
            raise manifest.error("kind is missing, so this is not a Kubernetes object")
        if not kind.lower().endswith("list"):
            yield Manifest(manifest.place, kind, manifest.body)
            return
        items = manifest.read({"items": [anything]}).get("items", [])
    for number, item in enumerate(items, 1):
        # The API server leaves the kind out of a PodList's items.
        yield from _objects(Manifest(f"{manifest.place}, item {number}", kind[: -len("list")], item))
