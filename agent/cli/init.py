"""`init`: a first config file for this host."""

import argparse
import os
from pathlib import Path

import structlog

from agent.cli.flags import add_settings, load_settings
from agent.common.errors import UserError
from agent.host.backend import HostBackend
from agent.host.first_config import first_config
from agent.wiring import onlooker


def configure(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "Load your models first, and run it as the agent's user. It changes nothing."
    add_settings(parser, only=("proc_root", "cgroup_root", "sys_root"))


def run(args: argparse.Namespace) -> int:
    structlog.configure(logger_factory=structlog.ReturnLoggerFactory())
    args.config = ""  # $WATCHDOG_CONFIG may be the very file that the output is about to fill
    settings = load_settings(args).model_copy(update={"node_name": "", "discover": True, "workloads": ()})
    agent = onlooker(settings)
    snapshot = agent.sample()
    if problem := snapshot.memory.failure or snapshot.blind:
        raise UserError(problem)
    assert isinstance(agent.backend, HostBackend)
    state_dir = Path("/var/lib") if os.geteuid() == 0 else Path.home() / ".local/state"
    print(first_config(snapshot, agent.backend.trees, str(state_dir / "llmkube-watchdog")), end="")
    return 0
