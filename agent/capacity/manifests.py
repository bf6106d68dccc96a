"""The Kubernetes objects in users' files, each with its place, so that an error can point at it."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from agent.capacity.shape import anything, conform, meant, text, word
from agent.common.documents import file_name, read_documents
from agent.common.errors import UserError
from agent.common.types import Json


@dataclass(frozen=True, slots=True)
class Manifest:
    place: str
    kind: str  # as written
    body: Any

    def which(self, groups: dict[str, str]) -> str | None:
        """Which of these kinds it is. Each comes with its API group, since other projects have a Job too."""
        version = self.read({"apiVersion": word}).get("apiVersion")
        kinds = tuple(kind for kind, group in groups.items() if not version or version.rpartition("/")[0] == group)
        try:
            return meant(self.kind, kinds, "kind")
        except UserError as error:
            raise self.error(str(error)) from None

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
        if not re.fullmatch("[A-Za-z0-9-]+", kind):
            raise manifest.error(f"the kind {kind!r} is not made of plain letters and digits")
        if not kind.lower().endswith("list"):
            yield Manifest(manifest.place, kind, manifest.body)
            return
        items = manifest.read({"items": [anything]}).get("items", [])
    for number, item in enumerate(items, 1):
        # The API server leaves the kind out of a PodList's items.
        yield from _objects(Manifest(f"{manifest.place}, item {number}", kind[: -len("list")], item))
