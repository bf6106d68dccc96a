"""Which processes of a host are workloads, and under what policy."""

from collections.abc import Sequence
from dataclasses import dataclass

from agent.common.text import digest
from agent.host.entries import Entry
from agent.node.commands import Argv, basename, command, is_wrapper, options, runtime_of
from agent.policy.workload import MAX_NAME_LENGTH, Priority, Workload

# A launcher picks these anew at each start, and they say nothing of what the server loads.
_CHANGING_OPTIONS = ("--port", "--host", "--uds", "--api-key", "--api-key-file", "--log-file", "--slot-save-path")
_MODEL_OPTIONS = ("--model", "--model-url", "--hf-repo", "--hf-file", "--alias")


@dataclass(frozen=True, slots=True)
class Match:
    workload: Workload  # still without its key and start
    exact: tuple[Entry, ...] = ()
    near: tuple[Entry, ...] = ()


def classify(argv: Argv, entries: Sequence[Entry], discover: bool) -> Match | None:
    """None if a process with this command line is no workload."""
    if not argv or is_wrapper(argv):
        return None
    runtime = runtime_of(argv)
    exact = tuple(entry for entry in entries if entry.matches(argv))
    if not exact and not (discover and runtime):
        return None
    # A slip in an entry must not cost the workload that it was meant to shelter. It never exposes one.
    rank = max((entry.priority.rank for entry in exact), default=Priority.NORMAL.rank)
    sheltering = [entry for entry in entries if entry not in exact and (entry.protected or entry.priority.rank > rank)]
    near = tuple(entry for entry in sheltering if entry.nearly_matches(argv))
    if not exact and not near:
        return Match(_discovered(argv, runtime))
    # "--alias chat" also matches "--alias chat-prod", so the order of the entries must not decide what is at stake.
    applying = (*exact, *near)
    highest = max(applying, key=lambda entry: entry.priority.rank)
    workload = Workload(
        key="",
        name=applying[0].name,
        group=highest.group,
        model_digest=_model_digest(argv, runtime),
        priority=highest.priority,
        protected=any(entry.protected for entry in applying),
        runtime=(exact[0].runtime if exact else "") or runtime,
        device_bytes=applying[0].device_bytes,
        gpu_limit_bytes=max((entry.gpu_limit_bytes for entry in exact), default=0),
    )
    return Match(workload, exact, near)


def _model_digest(argv: Argv, runtime: str) -> str:
    """Empty if the command line names no model. vLLM's follows `serve`."""
    (_, leading), *given = options(command(argv))
    names = sorted(f"{name} {values[0]}" for name, values in given if name in _MODEL_OPTIONS and values)
    names += leading[2:] if runtime == "vllm" else []
    return digest(*names) if names else ""


def _discovered(argv: Argv, runtime: str) -> Workload:
    given = options(command(argv))
    alias = next((values[0] for name, values in given if name == "--alias" and values), "")
    # What follows a changing option's one value is an argument of the command, such as vLLM's model.
    lasting = sorted(" ".join(values[1:] if name in _CHANGING_OPTIONS else (name, *values)) for name, values in given)
    return Workload(
        key="",
        name=alias[:MAX_NAME_LENGTH] or ("llama-server" if runtime == "llamacpp" else runtime),
        group="command:" + digest(*filter(None, lasting)),
        former_group="command:" + digest(basename(argv[0]), *argv[1:]),
        runtime=runtime,
    )
