"""What a command line runs: an inference server, one of its workers, or a wrapper around another command."""

import re
from collections.abc import Sequence

Argv = Sequence[str]

# The program and its first argument. oMLX and vLLM may replace their command line with a title.
_SERVERS = {
    "llamacpp": re.compile(r"(ik[-_])?llama-server( |$)|llama server?$"),
    "llama-swap": re.compile(r"llama-swap(-linux-\w+)?( |$)"),
    "ollama": re.compile(r"ollama (serve|start)$"),
    "omlx": re.compile(r"omlx(\.cli)? serve$|omlx[-.]server( |$)"),
    "sglang": re.compile(r"sglang serve$|sglang\.launch_server( |$)"),
    "tgi": re.compile(r"text-generation-launcher( |$)"),
    "vllm": re.compile(r"vllm serve$|vllm\.entrypoints\.|VLLM::APIServer"),
}
# These hold a server's model, and can outlive it.
_WORKERS = {
    "ollama": re.compile(r"ollama runner$"),
    "sglang": re.compile(r"sglang::scheduler"),
    "tgi": re.compile(r"text-generation-server serve$"),
    "vllm": re.compile(r"VLLM::(EngineCore|Worker)"),
}
# Each holds a part of a model that another process serves, often on another machine.
_PARTS = {
    "llamacpp": re.compile(
        r"(ggml|llama)-rpc-server( |$)|rpc-server( -[Hptdcm]| --(host|port|threads|device|cache|mem))?$"
    ),
    "vllm": re.compile(r"ray::RayWorker(Wrapper|Proc)\b"),
}
# The whole command line, since people also run Ollama's llama-server and Ollama's weights by hand.
_OLLAMAS_LLAMA_SERVER = re.compile(r".*/ollama/llama-server --model .*sha256-\w+ --port \d+ --host \S+ --no-webui\b")
_PYTHON = re.compile(r"(?:python|pypy)[\d.]*t?", re.IGNORECASE)
_INTERPRETER = re.compile(rf"{_PYTHON.pattern}|(?:ba|da|z|k|a|fi)?sh|node|perl|ruby", re.IGNORECASE)
_SHELL = re.compile(r"-?(?:ba|da|z|k|a|fi|tc|c)?sh")
# These start, watch or search for a command, and so have its text on their own command line.
_WRAPPER = re.compile(
    "sudo|doas|su|runuser|env|nohup|setsid|nice|ionice|chrt|taskset|numactl|timeout|time|stdbuf|flock|xargs|watch|"
    "tini|dumb-init|systemd-run|docker|podman|nerdctl|kubectl|ssh|tmux|screen|script|uv|uvx|make|strace|gdb|perf|"
    "grep|egrep|rg|pgrep|pkill|ps|less|more|tail|cat|journalctl|systemctl|vi|vim|nvim|nano|emacs|man|git|curl"
)
MODEL_OPTIONS = ("--model", "--model-url", "--hf-repo", "--hf-file", "--alias")
_OPTION = re.compile(r"--?[A-Za-z]")
_SPELLINGS = {
    "-a": "--alias",
    "--served-model-name": "--alias",
    "-m": "--model",
    "--model-path": "--model",
    "--model-id": "--model",
    "-mu": "--model-url",
    "-hf": "--hf-repo",
    "-hfr": "--hf-repo",
    "-hff": "--hf-file",
    "-c": "--ctx-size",
    "-ngl": "--gpu-layers",
    "--n-gpu-layers": "--gpu-layers",
    "-np": "--parallel",
    "-t": "--threads",
    "--embeddings": "--embedding",
    "--reranking": "--rerank",
    "-tp": "--tensor-parallel-size",
}


def runtime_of(argv: Argv) -> str:
    """The inference server that this command line runs, or an empty string."""
    return "" if _is_ollamas_llama_server(argv) else _first_match(_SERVERS, argv)


def worker_runtime_of(argv: Argv) -> str:
    """The inference server of which this is a worker, or an empty string."""
    return "ollama" if _is_ollamas_llama_server(argv) else _first_match(_WORKERS, argv)


def part_runtime_of(argv: Argv) -> str:
    """The inference server for which this holds a part of a model, or an empty string."""
    return _first_match(_PARTS, argv)


def is_python(argv: Argv) -> bool:
    """Ray renames its Python processes."""
    return bool(argv) and (bool(_PYTHON.fullmatch(basename(argv[0]))) or argv[0].startswith("ray::"))


def is_shell(program: str) -> bool:
    return bool(_SHELL.fullmatch(program))


def is_wrapper(argv: Argv) -> bool:
    program = basename(argv[0]).split(":")[0]
    if is_shell(program):
        return any(re.fullmatch(r"-[a-z]*c[a-z]*", word) for word in argv[1:])
    return bool(_WRAPPER.fullmatch(program)) or command(argv)[0] in ("llmkube-watchdog", "kubectl-llmkube_watchdog")


def starts_a_container(argv: Argv) -> bool:
    return bool(argv) and basename(argv[0]) in ("docker", "podman", "nerdctl") and "run" in argv


def only_quotes(parent_argv: Argv, child_argv: Argv) -> bool:
    """Whether the parent is a wrapper of any name: its arguments hold the whole command that it ran."""
    return " ".join(command(child_argv)) in " ".join(command(parent_argv)[1:])


def command(argv: Argv) -> list[str]:
    """The program's name and its arguments. For an interpreter, the program is the script or module."""
    start = 0
    if _INTERPRETER.fullmatch(basename(argv[0])):
        start = next((index for index, word in enumerate(argv) if index and not word.startswith("-")), 0)
    return [basename(argv[start]), *argv[start + 1 :]]


def options(words: Sequence[str]) -> list[tuple[str, list[str]]]:
    """Each option in its one usual spelling, with the words that follow it. Leading words have an empty name."""
    found: list[tuple[str, list[str]]] = [("", [])]
    for word in words:
        if _OPTION.match(word):
            name, has_value, value = word.partition("=")
            name = name.replace("_", "-")
            found.append((_SPELLINGS.get(name, name), [value] if has_value else []))
        else:
            found[-1][1].append(word)
    return found


def option(argv: Argv, name: str) -> str:
    """The value of an option, by its usual spelling. Empty if it is not given."""
    return next((values[0] for given, values in options(argv) if given == name and values), "")


def basename(word: str) -> str:
    return word.rpartition("/")[2]


def _is_ollamas_llama_server(argv: Argv) -> bool:
    return "--no-webui" in argv and bool(_OLLAMAS_LLAMA_SERVER.match(" ".join(argv[:8])))


def _first_match(patterns: dict[str, re.Pattern[str]], argv: Argv) -> str:
    start = " ".join(command(argv or [""])[:2])
    return next((runtime for runtime, pattern in patterns.items() if pattern.match(start)), "")
