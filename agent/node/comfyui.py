"""Tells ComfyUI from any other `python main.py`, by the files beside that script."""

import os

import psutil

from agent.node.commands import Argv, command, is_python

COMFYUI = "comfyui"


def may_be_comfyui(argv: Argv) -> bool:
    return is_python(argv) and command(argv)[0] == "main.py"


def as_comfyui(pid: int, argv: Argv) -> Argv:
    """Its command line as if its program were called `comfyui`. Empty if it is not ComfyUI, or that cannot be told."""
    if not may_be_comfyui(argv):
        return ()
    arguments = command(argv)[1:]
    script = argv[-len(arguments) - 1]
    # These two links lead into a container too.
    start = "root" if os.path.isabs(script) else "cwd"
    folder = f"{psutil.PROCFS_PATH}/{pid}/{start}/{os.path.dirname(script)}"
    return (COMFYUI, *arguments) if os.path.exists(f"{folder}/comfy/model_management.py") else ()
