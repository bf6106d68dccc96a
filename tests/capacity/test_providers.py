import csv
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from agent.capacity.allocation import Kubelet, Machine
from agent.capacity.ec2 import load_instance_types
from agent.capacity.providers import PROVIDERS
from agent.cli.main import main
from agent.common.quantity import GIB, KIB, MIB
from tests.capacity.builders import answer, node_pool, stream


def taken_mib(provider, memory_mib, **kubelet):
    allocation = PROVIDERS[provider](Machine(memory_mib * MIB), Kubelet(**kubelet))
    return (allocation.kube_reserved_bytes + allocation.system_reserved_bytes + allocation.eviction_bytes) / MIB


@pytest.mark.parametrize(
    ("memory_mib", "reserved_mib"),
    [
        *[(512, 255), (1023, 255), (1024, 256)],
        *[(4095, 1023), (4096, 1024), (4100, 1024), (4101, 1025)],
        *[(8190, 1842), (8192, 1843), (8199, 1843), (8200, 1844)],
        *[(16379, 2661), (16384, 2662), (16393, 2662), (16394, 2663)],
        *[(131060, 9542), (131072, 9543), (131087, 9543), (131088, 9544), (262144, 12165)],
    ],
)
def test_civo_changes_its_rate_at_each_tier_boundary(memory_mib, reserved_mib):
    assert taken_mib("civo", memory_mib) == reserved_mib + 300


@pytest.mark.parametrize(
    ("provider", "memory_mib", "kubelet", "expected_mib"),
    [
        ("civo-2026", 1024, {}, 431),
        ("civo-2026", 2048, {}, 712),
        ("civo-2026", 4096, {}, 1424),
        ("civo-2026", 8192, {}, 8192 - 5949),
        *[("gke", size, {}, taken) for size, taken in ((4000, 1100), (8000, 1900), (16000, 2700), (128000, 9420))],
        ("gke", 228000, {}, 11420),
        ("gke", 614, {}, 355),
        ("gke-1.37", 4000, {}, 1100),
        ("gke-1.37", 228000, {}, 2250),
        ("eks", 8192, {"max_pods": 29}, 674),
        ("eks", 8192, {}, 1565),
        ("aks", 8192, {"max_pods": 30}, 750),
        ("aks", 4096, {"max_pods": 70}, 1124),
        ("aks-legacy", 4096, {}, 1774),
    ],
)
def test_each_provider_takes_its_own_amount(provider, memory_mib, kubelet, expected_mib):
    assert taken_mib(provider, memory_mib, **kubelet) == expected_mib


@pytest.mark.parametrize(
    ("cores", "usual", "aks"), [(1, 60, 60), (2, 70, 100), (3, 75, 120), (4, 80, 140), (5, 82, 150), (64, 230, 740)]
)
def test_cpu_is_reserved_by_tier(cores, usual, aks):
    for provider, formula in PROVIDERS.items():
        reserved = formula(Machine(8 * GIB, cores * 1000), Kubelet()).reserved_millicores
        assert reserved == (aks if provider.startswith("aks") else usual), provider


def test_gke_from_1_37_reserves_one_core_at_most():
    assert PROVIDERS["gke-1.37"](Machine(8 * GIB, 416_000), Kubelet()).reserved_millicores == 1000


def test_civos_buffer_is_part_of_the_reservation_for_kubernetes():
    allocation = PROVIDERS["civo-2026"](Machine(8 * GIB), Kubelet())
    assert (allocation.kube_reserved_bytes, allocation.system_reserved_bytes) == (1943 * MIB, 200 * MIB)


@given(st.sampled_from(sorted(PROVIDERS)), st.integers(2049, 2**22), st.integers(0, 2**16), st.integers(1, 800))
def test_a_larger_machine_never_offers_less(provider, memory_mib, more_mib, pods):
    small, large = (
        PROVIDERS[provider](Machine(size * MIB), Kubelet(max_pods=pods)) for size in (memory_mib, memory_mib + more_mib)
    )
    assert 0 <= small.allocatable_bytes <= large.allocatable_bytes <= large.ceiling_bytes < large.machine.memory_bytes


def test_figures_equal_those_that_karpenter_publishes(reference_data):
    [pool] = answer("capacity", "nodepools", "-f", "-", stdin=stream(node_pool()))
    ours = {
        row["instance_type"]: (
            row["allocatable_memory_bytes"] / MIB,
            row["allocatable_cpu_millicores"],
            row["max_pods"],
        )
        for row in pool["instance_types"]
    }
    with open(reference_data / "karpenter-allocatable.csv") as file:
        published = {name: tuple(map(int, figures)) for name, *figures in list(csv.reader(file))[1:]}
    missing = published.keys() - ours.keys()
    different = {name for name in published.keys() - missing if ours[name] != published[name]}
    assert {name.split(".")[0] for name in missing} == {"a1", "g4ad"}
    assert different == {"i7ie.48xlarge", "i7ie.metal-48xl", "i8ge.48xlarge", "i8ge.metal-48xl"}
    assert len(published) - len(missing) - len(different) == 1287

    # Those four differ in their network interfaces and in nothing else.
    machines = load_instance_types()
    for name in different:
        memory_mib, _, pods = published[name]
        allocation = PROVIDERS["karpenter"](machines[name], Kubelet(max_pods=pods, ami_family="bottlerocket"))
        assert allocation.allocatable_bytes == memory_mib * MIB


def test_figures_equal_those_of_real_nodes(reference_data, capsys):
    with open(reference_data / "real-nodes.csv") as file:
        nodes = list(csv.DictReader(file))
    assert nodes
    for node in nodes:
        flags = ["--provider", node["provider"], "--capacity", f"{node['capacity_kib']}Ki", "-o", "json"]
        if node["provider"] == "eks":
            flags += ["--instance-type", node["machine"]]
        else:
            flags += ["--memory", f"{node['nominal_mib']}Mi", "--cpu", node["vcpu"]]
            flags += ["--max-pods", node["max_pods"]] if node["max_pods"] else []
        assert main(["capacity", "estimate", *flags]) == 0
        ours = json.loads(capsys.readouterr().out)
        error_kib = abs(ours["allocatable_memory_bytes"] / KIB - int(node["allocatable_kib"]))
        assert error_kib <= int(node["rounding_kib"]), node
        assert node["allocatable_cpu_m"] in ("", str(ours["allocatable_cpu_millicores"])), node
