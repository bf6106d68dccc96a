"""Which processes of a host are workloads, and under what policy."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

from agent.policy.text import digest
from agent.policy.workload import Priority, Workload

# The program and its first argument. oMLX and vLLM may replace their command line with a title.
_SERVERS = {
    "llamacpp": re.compile(r"llama-server( |$)"),
    "ollama": re.compile(r"ollama (serve|start)$"),
    "omlx": re.compile(r"omlx(\.cli)? serve$|omlx[-.]server( |$)"),
    "vllm": re.compile(r"vllm serve$|vllm\.entrypoints\.|VLLM::APIServer"),
}
_INTERPRETER = re.compile(r"(?:python|pypy)[\d.]*t?|(?:ba|da|z|k|a|fi)?sh|node|perl|ruby", re.IGNORECASE)
_SHELL = re.compile(r"-?(?:ba|da|z|k|a|fi|tc|c)?sh")
# These start, watch or search for a command, and so have its text on their own command line.
_WRAPPER = re.compile(
    "sudo|doas|su|runuser|env|nohup|setsid|nice|ionice|chrt|taskset|numactl|timeout|time|stdbuf|flock|xargs|watch|"
    "tini|dumb-init|systemd-run|docker|podman|nerdctl|kubectl|ssh|tmux|screen|script|uv|uvx|make|strace|gdb|perf|"
    "grep|egrep|rg|pgrep|pkill|ps|less|more|tail|cat|journalctl|systemctl|vi|vim|nvim|nano|emacs|man|git|curl"
)


@dataclass(frozen=True, slots=True, kw_only=True)
class Entry:
    """One item of `workloads` in the config file."""

    name: str
    cmdline: str = ""
    executable: str = ""
    priority: Priority = Priority.NORMAL
    protected: bool = False
    runtime: str = ""
    device_bytes: int = 0

    @property
    def group(self) -> str:
        return "entry:" + digest(self.name, self.cmdline, self.executable)

    def matches(self, argv: Sequence[str]) -> bool:
        return self.cmdline in " ".join(argv) and (not self.executable or self.executable in _program_names(argv))


def classify(argv: Sequence[str], entries: Sequence[Entry], discover: bool) -> Workload | None:
    """The policy of a process with this command line, still without its key and start. None if it is no workload."""
    if not argv or _is_wrapper(argv):
        return None
    runtime = runtime_of(argv)
    if matched := [entry for entry in entries if entry.matches(argv)]:
        first = matched[0]
        return Workload(
            key="",
            name=first.name,
            group=first.group,
            priority=first.priority,
            # "--alias chat" also matches "--alias chat-prod": the order of the entries must not undo a protection.
            protected=any(entry.protected for entry in matched),
            runtime=first.runtime or runtime,
            device_bytes=first.device_bytes,
        )
    if not (discover and runtime):
        return None
    alias = _option(argv, "--alias", "-a", "--served-model-name")
    name = alias or ("llama-server" if runtime == "llamacpp" else runtime)
    return Workload(key="", name=name, group="command:" + digest(_basename(argv[0]), *argv[1:]), runtime=runtime)


def only_quotes(parent_argv: Sequence[str], child_argv: Sequence[str]) -> bool:
    """Whether the parent is a wrapper of any name: its arguments hold the whole command that it ran."""
    return " ".join(_command(child_argv)) in " ".join(_command(parent_argv)[1:])


def runtime_of(argv: Sequence[str]) -> str:
    """The inference server that this command line runs, or an empty string."""
    command = " ".join(_command(argv or [""])[:2])
    return next((runtime for runtime, pattern in _SERVERS.items() if pattern.match(command)), "")


def _command(argv: Sequence[str]) -> list[str]:
    """The program's name and its arguments. For an interpreter, the program is the script or module."""
    start = 0
    if _INTERPRETER.fullmatch(_basename(argv[0])):
        start = next((index for index, word in enumerate(argv) if index and not word.startswith("-")), 0)
    return [_basename(argv[start]), *argv[start + 1 :]]


def _program_names(argv: Sequence[str]) -> tuple[str, ...]:
    return argv[0], _basename(argv[0]), _command(argv)[0]


def _is_wrapper(argv: Sequence[str]) -> bool:
    program = _basename(argv[0]).split(":")[0]
    if _SHELL.fullmatch(program):
        return any(re.fullmatch(r"-[a-z]*c[a-z]*", word) for word in argv[1:])
    return bool(_WRAPPER.fullmatch(program)) or _command(argv)[0] in ("llmkube-watchdog", "kubectl-llmkube_watchdog")


def _option(argv: Sequence[str], *names: str) -> str:
    words = [part for word in argv for part in (word.split("=", 1) if word.startswith("--") else [word])]
    return next((value for name, value in pairwise(words) if name in names), "")


def _basename(word: str) -> str:
    return word.rpartition("/")[2]
