"""A process tree that is being stopped: what is left of it, and the remedies that signal it."""

import signal
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace

from agent.common.errors import UserError
from agent.host.scanner import Scanner
from agent.host.signals import send
from agent.host.trees import Tree
from agent.ladder import Remedy, Rung
from agent.policy.attempts import OVERDUE_SECONDS


class StoppingTree:
    def __init__(self, tree: Tree, scanner: Scanner, on_change: Callable[[], None]) -> None:
        self.tree = replace(tree, workload=replace(tree.workload, terminating=True))
        self._root = tree.root.process
        self._scanner = scanner
        self._on_change = on_change

    def terminate(self, seconds: float) -> Remedy:
        return Remedy(rung=Rung.TERMINATE, start=lambda: self._signal(signal.SIGTERM), seconds=seconds)

    def kill(self) -> Remedy:
        return Remedy(rung=Rung.KILL, start=lambda: self._signal(signal.SIGKILL), seconds=OVERDUE_SECONDS)

    def is_gone(self) -> bool:
        """It also takes in the children that the tree has had since the last look."""
        alive = self.tree.with_members(member for member in self.tree.members if member.is_alive)
        if not alive.members:
            return True
        offspring = self._scanner.offspring(alive)
        self.tree = alive.with_members((*alive.members, *offspring))
        if offspring:  # the state file must list them, in case another agent has to finish this
            self._on_change()
        return False

    def _signal(self, number: int) -> None:
        """If the root is not ours to signal, nothing is signalled."""
        try:
            send(self._root, number)
        except PermissionError as error:
            raise UserError(str(error)) from None
        for process in self.tree.processes:
            if process is not self._root:
                with suppress(PermissionError):  # it will be reported as overdue
                    send(process, number)
