"""A node memory-pressure watchdog for LLM inference. The Python modules are internal."""


def version() -> str:
    from importlib import metadata  # slow to import, and few commands need it

    return metadata.version("llmkube-watchdog")
