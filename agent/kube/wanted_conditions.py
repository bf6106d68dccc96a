"""What the MemoryPressure condition should say."""

from collections.abc import Iterable
from typing import NamedTuple

from agent.policy.config import Policy
from agent.policy.decide import Step
from agent.policy.ledger import Block
from agent.policy.level import Level
from agent.report.explain import explain_gpu, explain_level, explain_wait

TYPE = "MemoryPressure"
REASONS_BEST_FIRST = ("Normal", "NoReading", "Warning", "Critical", "Evicted")


class Condition(NamedTuple):
    status: str
    reason: str
    message: str

    @property
    def severity(self) -> int:
        return REASONS_BEST_FIRST.index(self.reason) if self.reason in REASONS_BEST_FIRST else 0


CALM = Condition("False", "Normal", "No replica is on a node under memory pressure")


def of_node(node: str, step: Step, policy: Policy) -> Condition:
    pressure = step.state.pressure
    message = f"Node {node}: {explain_level(pressure, step.snapshot, policy)}"
    if not pressure.known:
        return Condition("Unknown", "NoReading", message)
    return Condition(str(pressure.level > Level.NORMAL), pressure.level.title, message)


def of_block(node: str, block: Block) -> Condition:
    gpu = explain_gpu(block.limit)
    cause = f" to free memory{gpu}" if gpu else ""
    message = (
        f"Pod {block.victim.instance} was evicted from node {node}{cause}; its block waits for {explain_wait(block)}"
    )
    return Condition("True", "Evicted", message)


def worst(conditions: Iterable[Condition]) -> Condition:
    """Of a service's pods and holds on all nodes. Every agent that sees the same ones picks the same one."""
    return max((one for one in conditions if one.severity), key=lambda one: (one.severity, one), default=CALM)
