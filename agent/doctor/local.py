"""Every check of the agent that these settings would run here."""

from collections.abc import Iterator

from agent.common.errors import UserError
from agent.doctor.backstop import check_backstop
from agent.doctor.finding import Finding, Verdict
from agent.doctor.gpus import check_gpus
from agent.doctor.machine import check_cgroups, check_folders, check_memory, check_port
from agent.doctor.tips import suggest
from agent.doctor.unmanaged import check_unmanaged
from agent.doctor.workloads import check_workloads
from agent.policy.config import Mode
from agent.policy.snapshot import Snapshot
from agent.report.status import gpu_status, unmanaged_status
from agent.settings import Settings
from agent.wiring import Agent, onlooker


def check_local(settings: Settings) -> Iterator[Finding]:
    yield check_port(settings)
    yield from check_folders(settings)
    yield from check_cgroups(settings)
    try:
        if settings.mode == Mode.KUBERNETES:
            yield from _in_cluster(settings)
        else:
            agent = onlooker(settings)
            yield from _check_view(agent, agent.sample(), settings)
    except UserError as error:
        yield Finding("cluster", Verdict.FAIL, str(error), "check --kubeconfig, the network and the permissions")


def _in_cluster(settings: Settings) -> Iterator[Finding]:
    # A host is spared the time that the Kubernetes client takes to load.
    from agent.doctor.access import check_access
    from agent.doctor.nodes import check_node
    from agent.kube.api import Api

    api, policy = Api(settings.kubeconfig or None), settings.policy()
    yield from check_access(api, settings.kube_options(), policy.may_act)
    agent = onlooker(settings)
    snapshot = agent.sample()
    yield from _check_view(agent, snapshot, settings)
    yield from check_unmanaged(map(unmanaged_status, snapshot.inventory.unmanaged))
    sizes = [limit.total_bytes for limit in snapshot.memory.limits if not limit.is_gpu]
    limits = [(size, policy.memory_pressure_critical.of(size)) for size in sizes]
    yield from check_node(api, settings.node_name, limits, policy.may_act)


def _check_view(agent: Agent, snapshot: Snapshot, settings: Settings) -> Iterator[Finding]:
    yield from check_memory(snapshot.memory, settings)
    gpus = [gpu_status(gpu) for gpu in snapshot.memory.gpus]
    yield from check_gpus(gpus, settings.mode, settings.policy().defends_gpus)
    yield from check_workloads(snapshot, settings)
    yield from check_backstop(agent.processes(), settings) if settings.policy().kernel_backstop else ()
    yield from suggest(snapshot, settings)
