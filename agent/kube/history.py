"""The nodes' histories, in ConfigMaps that the chart makes. Each node has a key in one of them.

A fixed set needs no right to create any, goes with the release, and is bounded however many nodes come and go.
"""

import json
from collections.abc import Iterator
from contextlib import suppress

import structlog

from agent.common.errors import UserError
from agent.common.text import digest
from agent.common.types import Json
from agent.declared.pods import PREFIX
from agent.formats.history import StoredHistory, decode_history
from agent.kube.api import MERGE_PATCH, Api, ApiError, path

LABEL = PREFIX + "history"
SHARDS = 8  # as in the chart
# A ConfigMap holds 1 MiB, and an agent reads all of its own at each write.
MAX_SHARD_BYTES = 512 * 1024
UNREADABLE_SUFFIX = "_unreadable"  # no node's name has an underscore

log = structlog.get_logger()


class ConfigMapStore:
    max_bytes = 48 * 1024
    keeps_budget = True

    def __init__(self, api: Api, config_maps: str, node: str) -> None:
        namespace, prefix = config_maps.split("/")
        self._api = api
        self._node = node
        self._path = path("v1", "configmaps", namespace, f"{prefix}-{int(digest(node), 16) % SHARDS}")

    def load(self) -> StoredHistory:
        content = _data(self._api.get(self._path)).get(self._node, "")
        try:
            return decode_history(content) if content else StoredHistory()
        except ValueError as error:
            self._patch({self._node: None, self._node + UNREADABLE_SUFFIX: content[: self.max_bytes]})
            cause = " ".join(str(error).split())[:200]
            log.error("state_unreadable", message=f"the history cannot be read ({cause}), and is set aside")
            return StoredHistory()

    def save(self, content: str) -> None:
        data = _data(self._patch({self._node: content}))
        size = sum(map(len, data.values()))
        dropped = []
        for key in sorted(data.keys() - {self._node}, key=lambda key: _last_incident(data[key])):
            if size > MAX_SHARD_BYTES:
                size -= len(data[key])
                dropped.append(key)
        if dropped:
            self._patch(dict.fromkeys(dropped))

    def _patch(self, data: Json) -> Json:
        return self._api.request("PATCH", self._path, {"data": data}, content_type=MERGE_PATCH)


def stored_histories(api: Api, namespace: str | None) -> Iterator[tuple[str, str]]:
    """Each node's name and history. With no namespace it looks in all or, for a user who may not, in the context's."""
    try:
        shards = list(api.items(path("v1", "configmaps", namespace), labelSelector=LABEL))
    except ApiError as error:
        if error.status != 403 or namespace:
            raise
        shards = list(api.items(path("v1", "configmaps", api.namespace), labelSelector=LABEL))
    if not shards:
        where = f" in the namespace {namespace}" if namespace else ""
        raise UserError(f"no ConfigMap{where} of {api.server} is labelled {LABEL}; the chart makes them")
    for shard in shards:
        yield from ((node, text) for node, text in _data(shard).items() if not node.endswith(UNREADABLE_SUFFIX))


def _data(config_map: Json) -> dict[str, str]:
    return config_map.get("data") or {}


def _last_incident(content: str) -> float:
    with suppress(ValueError, LookupError, TypeError, RecursionError):
        return float(json.loads(content)["incidents"][-1]["at"])
    return 0.0
