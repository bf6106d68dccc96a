import json
import subprocess
import sys

import pytest

from agent.capacity.ec2 import SHIPPED_TABLE
from agent.common.quantity import GIB, MIB
from tests.capacity.builders import answer
from tests.rig.command import command, refusal

ESTIMATE = ("capacity", "estimate", "--provider")
CIVO = (*ESTIMATE, "civo", "--memory", "8Gi", "--cpu", "4")


def test_civo_leaves_6049_of_8_gib():
    estimate = answer(*CIVO)
    assert estimate["allocatable_memory_bytes"] == estimate["max_workload_memory_bytes"] == 6049 * MIB
    assert estimate["allocatable_cpu_millicores"] == 3920


def test_the_screen_shows_each_deduction_within_80_columns():
    lines = command(*ESTIMATE, " Domino", "--instance-type", "M5.Large ", env={"COLUMNS": "80"}).stdout.splitlines()
    words = [" ".join(line.split()) for line in lines]
    assert {"VM overhead -614.4", "Allocatable 7003.6 1930m", "Sidecars -2574", "Largest workload 4429.6"} <= set(words)
    assert max(map(len, lines)) <= 80


@pytest.mark.parametrize(
    ("flags", "allocatable_mib"),
    [
        (("karpenter", "--instance-type", "m5.large"), 6903),
        (("karpenter", "--instance-type", "m6g.large"), 6844),
        (("karpenter", "--instance-type", "m5.large", "--max-pods", "110"), 6903),
        (("karpenter", "--instance-type", "m5.large", "--max-pods", "110", "--ami-family", "Bottlerocket"), 6012),
        (("karpenter", "--instance-type", "m5.large", "--vm-memory-overhead", "5%"), 7108),
        (("karpenter", "--memory", "8 GiB", "--max-pods", "29"), 6903),
        (("gke", "--memory", "8gi", "--capacity", "7900Mi"), 7900 - 1819 - 100),
        (("aks-legacy", "--memory", "512Mi"), 0),
        # The network of a g5.4xlarge has room for 234 pods.
        (("eks", "--instance-type", "g5.4xlarge", "--max-pods", "110"), 65536 - 255 - 11 * 234 - 100),
        (("eks", "--instance-type", "g5.4xlarge", "--max-pods=110.0", "--ami-family=bottlerocket"), 65536 - 1565),
        (("aks", "--memory", "64Gi"), 65536 - 50 - 20 * 250 - 100),
        (("gke-1.37", "--memory", "64Gi", "--max-pods", "32"), 65536 - 500 - 15 * 32 - 100),
    ],
)
def test_flags_reach_the_formula(flags, allocatable_mib):
    assert answer(*ESTIMATE, *flags)["allocatable_memory_bytes"] == allocatable_mib * MIB


def test_fits_answers_in_the_exit_status_and_counts_sidecars():
    yes = command(*CIVO, "--sidecar-overhead", "49Mi", "--fits", "6000Mi")
    no = command(*CIVO, "--sidecar-overhead", "49Mi", "--fits", "6001Mi")
    assert (yes.returncode, no.returncode) == (0, 1)
    assert "Yes: 6000 MiB fits" in yes.stdout
    assert "could read Critical" in " ".join(yes.stdout.split())
    assert "No: 6001 MiB does not fit. It is 1 MiB over." in no.stdout


def test_thresholds_fall_on_the_host_and_on_the_ceiling_of_the_pods():
    thresholds = answer(*CIVO, "--memory-pressure-warning", "25%", "--memory-pressure-critical", "1Gi")["thresholds"]
    assert thresholds["host"] == {
        "limit_bytes": 8 * GIB,
        "warning_above_bytes": 6 * GIB,
        "critical_above_bytes": 7 * GIB,
    }
    assert thresholds["pods"]["limit_bytes"] == 6149 * MIB
    assert thresholds["pods"]["critical_above_bytes"] == 6149 * MIB - GIB


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (("civo", "--memory", "512m"), "did you mean 512Mi?"),
        (("civo", "--memory", "8"), "did you mean 8Gi or 8Mi?"),
        (("civo", "--memory", "0"), "--memory: must be more than 0"),
        (("civo", "--memory", "8Gi", "--cpu", "8Gi"), "'8Gi' is not a number of cores"),
        (("civo", "--memory", "8Gi", "--capacity", "9Gi"), "--capacity is more than"),
        (("civo", "--memory", "8Gi", "--memory-pressure-critical", "10"), "did you mean 10%?"),
        (("civo", "--memory", "8Gi", "--memory-pressure-critical", "30%"), "(30%) is above the warning"),
        (("civo", "--memory", "8Gi", "--memory-pressure-warning", "7Gi"), "not below the pods' ceiling"),
        (("eks", "--instance-type", "m5.lagre"), "'m5.lagre'; did you mean m5.large"),
        (("gke", "--instance-type", "n2-highmem-4"), "for gke give --memory and --cpu"),
    ],
)
def test_a_slip_is_refused_with_its_cause(flags, cause):
    assert cause in refusal(*ESTIMATE, *flags)


def test_estimate_loads_neither_the_client_nor_pydantic():
    flags = (*ESTIMATE, "eks", "--instance-type", "m5.large")
    loaded = command(*flags, env={"PYTHONPROFILEIMPORTTIME": "1"}).stderr
    assert "agent.capacity.ec2" in loaded
    assert "kubernetes" not in loaded
    assert "pydantic" not in loaded


def test_a_regenerated_table_brings_a_new_type(tmp_path):
    facts = {
        "InstanceType": "z99g.large",
        "VCpuInfo": {"DefaultVCpus": 2},
        "MemoryInfo": {"SizeInMiB": 8192},
        "ProcessorInfo": {"SupportedArchitectures": ["arm64"]},
        "NetworkInfo": {
            "DefaultNetworkCardIndex": 0,
            "NetworkCards": [{"MaximumNetworkInterfaces": 3}, {"MaximumNetworkInterfaces": 8}],
            "Ipv4AddressesPerInterface": 10,
        },
    }
    script = [sys.executable, "-m", "agent.capacity.ec2_table"]
    table = subprocess.run(script, input=json.dumps({"InstanceTypes": [facts]}), capture_output=True, text=True).stdout
    with open(SHIPPED_TABLE) as shipped:
        assert table.splitlines()[0] == shipped.readline().strip()
    file = tmp_path / "ec2.csv"
    flags = (*ESTIMATE, "karpenter", "--instance-type", "z99g.large", "--instance-table", file)
    file.write_text(table.upper() + "\n", encoding="utf-8-sig", newline="\r\n")
    assert answer(*flags)["allocatable_memory_bytes"] == 6844 * MIB

    file.write_text(table.replace("8192", "8 GiB"))
    assert f"{file}, line 2: memory: '8 gib' is not a whole number" in refusal(*flags)
    wrong = subprocess.run(script, input='{"Reservations": []}', capture_output=True, text=True)
    assert wrong.returncode == 1
    assert wrong.stderr.startswith("standard input: not what `aws ec2 describe-instance-types` prints")
