"""Writes the table of EC2 instance types from AWS's own description of them.

aws ec2 describe-instance-types --output json | python -m agent.capacity.ec2_table > ec2.csv
"""

import argparse
import csv
import re
import sys

from agent.capacity.ec2 import COLUMNS
from agent.common.documents import file_name, read_documents
from agent.common.errors import UserError
from agent.common.types import Json

# Macs have other architectures, and Karpenter does not launch them.
_ARCHITECTURES = {"x86_64": "amd64", "arm64": "arm64"}
# u7i-12tb.224xlarge is category u, generation 7; u-6tb1.metal is category u, generation 1.
_CATEGORY_AND_GENERATION = re.compile(r"([a-z]+)(?:-\d+tb)?(\d+)")


def row(facts: Json, architecture: str) -> Json:
    """Each value as Karpenter labels a node of this type. None is a label that the type lacks."""
    family, _, size = facts["InstanceType"].partition(".")
    scheme = _CATEGORY_AND_GENERATION.match(family)
    network, processor = facts["NetworkInfo"], facts["ProcessorInfo"]
    # The VPC CNI uses only the default card. Each interface keeps one address, and two pods use the host's.
    interfaces = network["NetworkCards"][network["DefaultNetworkCardIndex"]]["MaximumNetworkInterfaces"]
    disks, ebs = facts.get("InstanceStorageInfo", {}), facts.get("EbsInfo", {})
    optimized = ebs.get("EbsOptimizedInfo", {}) if ebs.get("EbsOptimizedSupport") == "default" else {}
    gpu = _only(facts.get("GpuInfo", {}).get("Gpus"))
    accelerator = _only(facts.get("InferenceAcceleratorInfo", {}).get("Accelerators"))
    if neuron := _only(facts.get("NeuronInfo", {}).get("NeuronDevices")):
        accelerator = neuron | {"Manufacturer": "aws"}
    return {
        "type": facts["InstanceType"],
        "cpu": facts["VCpuInfo"]["DefaultVCpus"],
        "memory": facts["MemoryInfo"]["SizeInMiB"],
        "eni-pods": interfaces * (network["Ipv4AddressesPerInterface"] - 1) + 2,
        "arch": architecture,
        "category": scheme and scheme[1],
        "generation": scheme and scheme[2],
        "family": family,
        "size": size,
        "capability-flex": "-flex" in family,
        "hypervisor": facts.get("Hypervisor"),
        "local-nvme": None if disks.get("NvmeSupport") == "unsupported" else disks.get("TotalSizeInGB"),
        "ebs-bandwidth": optimized.get("MaximumBandwidthInMbps"),
        "cpu-manufacturer": processor.get("Manufacturer"),
        "cpu-sustained-clock-speed-mhz": round(processor.get("SustainedClockSpeedInGhz", 0) * 1000),
        "encryption-in-transit-supported": network.get("EncryptionInTransitSupported", False),
        "gpu-name": gpu.get("Name"),
        "gpu-manufacturer": gpu.get("Manufacturer"),
        "gpu-count": gpu.get("Count"),
        "gpu-memory": gpu.get("MemoryInfo", {}).get("SizeInMiB"),
        "accelerator-name": accelerator.get("Name"),
        "accelerator-manufacturer": accelerator.get("Manufacturer"),
        "accelerator-count": accelerator.get("Count"),
    }


def _only(devices: list[Json] | None) -> Json:
    return devices[0] if devices and len(devices) == 1 else {}


def _rows(path: str) -> dict[str, Json]:
    rows = {}
    try:
        [document] = read_documents(path)
        # The AWS CLI prints a list. moto keeps the same records by name.
        for facts in document.get("InstanceTypes", document.values()):
            for name in _ARCHITECTURES.keys() & facts["ProcessorInfo"]["SupportedArchitectures"]:
                rows[facts["InstanceType"]] = row(facts, _ARCHITECTURES[name])
    except UserError as error:
        sys.exit(str(error))
    except (AttributeError, LookupError, TypeError, ValueError) as error:
        sys.exit(f"{file_name(path)}: not what `aws ec2 describe-instance-types` prints: {error!r}")
    return rows


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m agent.capacity.ec2_table", description="Print the EC2 table.")
    parser.add_argument("files", nargs="*", default=["-"], metavar="FILE", help="one for each region; default: stdin")
    rows = {name: facts for path in parser.parse_args().files for name, facts in _rows(path).items()}
    writer = csv.writer(sys.stdout, lineterminator="\n")
    writer.writerow(COLUMNS)
    for name in sorted(rows):
        values = (rows[name][column] for column in COLUMNS)
        writer.writerow("" if value is None else str(value).lower().replace(" ", "-") for value in values)


if __name__ == "__main__":
    main()
