"""The stored formats of a UEFI disk. No upgrade replaces the selector, so none of them may change."""

import zlib
from uuid import UUID

from monok8s.base.errors import Failure
from monok8s.base.units import MIB
from monok8s.boot.rules import bootstate

# On the EFI system partition. Firmware starts the selector from there without an entry in its NVRAM.
SELECTOR = {"amd64": "EFI/BOOT/BOOTX64.EFI", "arm64": "EFI/BOOT/BOOTAA64.EFI"}
RESCUE = "monok8s/rescue.efi"
# On a medium, in place of the rescue system.
INSTALLER = "monok8s/installer.efi"
# A volatile variable, in which the selector names the slot. Under Secure Boot a kernel's command line is fixed.
VARIABLE, VENDOR = "Monok8sBoot", UUID("6d6f6e6f-6b38-4073-8000-626f6f746172")
# A whole block on any disk. It holds one record, with the size and the CRC-32 of the program that follows.
HEADER_SIZE = 4096
# In the `bootstate` partition, so that nothing writes to FAT after the flash.
SEED_COPIES = (28 * MIB, 30 * MIB)
SEED_ROOM = MIB


def slot_image(program: bytes) -> bytes:
    header = bootstate.pack(format=bootstate.FORMAT, size=str(len(program)), crc=str(zlib.crc32(program)))
    return header.ljust(HEADER_SIZE, b"\0") + program


def pack_seed(seed: bytes) -> bytes:
    """Fills its room, so that nothing of an earlier seed stays."""
    if len(seed) > SEED_ROOM - 4:
        raise Failure("the rescue system's keys take more than 1 MiB; list fewer in cluster.authorizedKeys")
    body = seed.ljust(SEED_ROOM - 4, b"\0")
    return zlib.crc32(body).to_bytes(4, "little") + body


def unpack_seed(stored: bytes) -> bytes | None:
    return stored[4:].rstrip(b"\0") if zlib.crc32(stored[4:]).to_bytes(4, "little") == stored[:4] else None
