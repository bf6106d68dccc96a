"""Ollama, as of 0.24. A child runs one file of weights: `ollama runner --model .../blobs/sha256-HEX --port N`."""

import re
import time
from collections.abc import Sequence

from agent.host.inspection import ProcessInfo
from agent.host.local_api import LocalApi, RefusedError
from agent.host.models.address import has_been_called
from agent.host.models.server import Names
from agent.node.commands import Argv, option

LONGEST_LAUNCH_SECONDS = 5.0
CALL_SECONDS = 0.01  # between Ollama's calls to a new runner
_BLOB = re.compile(r"sha256[-:]([0-9a-f]{64})$")
_FROM = re.compile(r"^FROM (.+)$", re.MULTILINE)


class Ollama:
    runtime = "ollama"
    needs_unload_after_kill = True  # or /api/ps goes on listing the model
    runs_any_program = False

    def __init__(self, argv: Argv) -> None:
        self._weights: dict[str, str] = {}  # by the digest of a model's manifest

    @staticmethod
    def is_daemon(argv: Argv, children: Sequence[Argv]) -> bool:
        return True

    def model_id(self, child: ProcessInfo) -> str:
        return _blob(option(child.argv, "--model"))

    def names(self, api: LocalApi, children: Sequence[ProcessInfo]) -> Names:
        """No answer has a PID, so a child is known by its weights. `ollama cp` gives those a second name."""
        loaded = {model["name"]: model["digest"] for model in api.get("/api/ps")["models"]}
        digests = loaded | {model["name"]: model["digest"] for model in api.get("/api/tags")["models"]}
        weights = {digest: self._weights[digest] for digest in digests.values() if digest in self._weights}
        self._weights = weights
        names: Names = {}
        for name, digest in digests.items():
            try:
                weights[digest] = weights.get(digest) or _weights_of(api, name)
            except RefusedError:
                if name in loaded:
                    raise
                continue  # a model that is damaged or remote, and so cannot be loaded here
            names[weights[digest]] = (*names.get(weights[digest], ()), name)
        return names

    def unload(self, api: LocalApi, name: str) -> None:
        """The answer is 200 whether or not it went. A busy model stays until its requests have ended."""
        api.post("/api/generate", {"model": name, "keep_alive": 0})

    def prepare_for_kill(self, api: LocalApi, name: str, pid: int, child: Argv) -> None:
        """Until a new runner has first answered, Ollama calls it over and over, dead or not, and serves no model."""
        port = option(child, "--port")
        deadline = time.monotonic() + LONGEST_LAUNCH_SECONDS
        while port.isdecimal() and not has_been_called(pid, int(port)) and time.monotonic() < deadline:
            time.sleep(CALL_SECONDS)
        time.sleep(CALL_SECONDS)  # for the answer to get there


def _weights_of(api: LocalApi, name: str) -> str:
    found = _FROM.search(api.post("/api/show", {"model": name}).get("modelfile", ""))
    return _blob(found[1].strip()) if found else name


def _blob(path: str) -> str:
    found = _BLOB.search(path)
    return found[1] if found else path
