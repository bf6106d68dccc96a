"""The display and compute adapters on the PCI bus, which anyone may list."""

import glob
import os
from contextlib import suppress
from typing import NamedTuple

from agent.node.files import ReadError, read

_VENDORS = {b"0x10de\n": "nvidia", b"0x1002\n": "amd", b"0x8086\n": "intel"}
_CLASSES = (b"0x03", b"0x1200")  # a display controller; a processing accelerator, as AMD Instinct is


class Adapter(NamedTuple):
    address: str
    vendor: str
    driver: str  # empty if none is bound


def adapters(sys_root: str) -> list[Adapter]:
    found = []
    devices = f"{sys_root}/bus/pci/devices"
    with suppress(OSError):
        for address in sorted(os.listdir(devices)):
            folder = f"{devices}/{address}"
            with suppress(ReadError):
                is_gpu = (read(f"{folder}/class") or b"").startswith(_CLASSES)
                if is_gpu and (vendor := _VENDORS.get(read(f"{folder}/vendor") or b"")):
                    link = f"{folder}/driver"
                    driver = os.path.basename(os.readlink(link)) if os.path.islink(link) else ""
                    found.append(Adapter(address, vendor, driver))
    return found


def is_amd_apu(device_folder: str) -> bool:
    """amdgpu gives an APU, and no card, a sensor for the northbridge's voltage. Reading its label wakes no device."""
    with suppress(ReadError):
        labels = glob.glob(f"{glob.escape(device_folder)}/hwmon/hwmon*/in1_label")
        return any(read(label) == b"vddnb\n" for label in labels)
    return False
