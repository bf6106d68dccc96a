"""Says beforehand whose supervisor would fight a block, and which setting ends that."""

import re
from collections.abc import Sequence
from contextlib import suppress

from agent.common.errors import UserError
from agent.common.jobs import Job
from agent.host.supervisors.registry import SUPERVISORS
from agent.host.supervisors.supervision import entry_with_commands, service_of, who_shares_entry, who_shares_service
from agent.host.supervisors.supervisor import Service
from agent.host.trees import Tree
from agent.node.commands import command
from agent.node.processes import UNREADABLE, argv_of
from agent.policy.config import Policy
from agent.policy.decide import Step
from agent.policy.ranking import is_evictable
from agent.policy.reasons import Trigger
from agent.policy.workload import Role

# A unit can be edited, and an engine started, while the workload runs.
LOOK_AGAIN_SECONDS = 300.0
COMMANDS_FIX = "stopCommand and startCommand in its config entry end that"
_OTHER_SUPERVISOR = re.compile(r"supervisord|runsv$|s6-supervise|supervise-daemon|circusd|PM2")


class Warnings:
    """On a thread of its own, since a supervisor may hang."""

    def __init__(self, uses_supervisors: bool, policy: Policy) -> None:
        self._uses_supervisors = uses_supervisors
        self._policy = policy
        self._trees: Sequence[Tree] = ()
        self._foreseen: dict[str, str] = {}  # by the workload's key
        self._respawning: dict[str, str] = {}  # by block, the name of a workload that has come back during it
        self.job = Job("supervisor check", self._look)

    def check(self, trees: Sequence[Tree]) -> None:
        before, self._trees = self._trees, trees
        if _keys(before) != _keys(trees):
            self.job.wake()

    def note_respawns(self, step: Step) -> None:
        """Whatever restarts a workload shows itself in the end, also one that is not known here."""
        respawns = [attempt.victim for attempt in step.decision.attempts if attempt.trigger == Trigger.RESPAWN]
        self._respawning = {
            block.id: block.victim.title
            for block in step.state.ledger.blocks
            if block.id in self._respawning or any(respawn.is_same_as(block.victim) for respawn in respawns)
            if block.victim.role == Role.WHOLE
        }

    def about(self, running: Sequence[Tree]) -> list[str]:
        foreseen = [self._foreseen.get(tree.workload.key) for tree in running]
        fix = COMMANDS_FIX if self._uses_supervisors else f"--supervisors, or {COMMANDS_FIX}"
        seen = [f"something restarts {name}, and so fights its block; {fix}" for name in self._respawning.values()]
        return [*dict.fromkeys(filter(None, foreseen)), *seen]

    def _look(self) -> float:
        trees = self._trees
        self._foreseen = {
            tree.workload.key: f"{tree.workload.title} {warning}"
            for tree in trees
            if tree.workload.role == Role.WHOLE and is_evictable(tree.workload, self._policy)
            if (warning := self._warning(tree, trees))
        }
        return LOOK_AGAIN_SECONDS

    def _warning(self, tree: Tree, trees: Sequence[Tree]) -> str:
        if entry := entry_with_commands(tree):
            other = who_shares_entry(entry, tree, trees)
            return other and f"would be signalled, since its stopCommand may stop {other} too; give each an entry"
        if service := service_of(tree):
            return self._about_service(service, tree, trees)
        supervisor = _other_supervisor(tree)
        return supervisor and f"runs under {supervisor}, which would restart it and so fight a block; {COMMANDS_FIX}"

    def _about_service(self, service: Service, tree: Tree, trees: Sequence[Tree]) -> str:
        place = f"{service.supervisor} ({service.name})"
        try:
            state = SUPERVISORS[service.supervisor].state(service)
        except UserError as error:
            fix = "" if self._uses_supervisors else "; --supervisors ends that, once it can be"
            return f"runs under {place}, which may fight a block, and cannot be asked ({error}){fix}"
        if not state or not state.restarts or state.main_pid != tree.root.process.pid:
            return ""
        fights = f"runs under {place}, which would restart it and so fight a block"
        if other := who_shares_service(service, tree, trees):
            return f"{fights}; that also holds {other}, so it is never stopped whole"
        return "" if self._uses_supervisors else f"{fights}; --supervisors ends that"


def _keys(trees: Sequence[Tree]) -> set[str]:
    return {tree.workload.key for tree in trees if tree.workload.role == Role.WHOLE}


def _other_supervisor(tree: Tree) -> str:
    with suppress(*UNREADABLE):
        found = _OTHER_SUPERVISOR.search(command(argv_of(tree.root.origin.parent))[0])
        return found[0] if found else ""
    return ""
