"""The stored formats of a UEFI disk. No upgrade replaces the selector, so none of them may change."""

import hashlib
import struct
import zlib
from uuid import UUID

from monok8s.base.errors import Failure
from monok8s.base.units import MIB
from monok8s.boot.rules import bootstate, layout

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
# A record there says that the flash has signed the selector and the rescue system.
SIGNED = 26 * MIB
CERTIFICATE = "monok8s.cer"
# In a kernel's partition, laid out as the kernel is. It lies apart, so that the image is the same for every stack.
SIGNATURE_AT = layout.fixed("kernelA").size - 16 * HEADER_SIZE


def with_header(program: bytes) -> bytes:
    header = bootstate.pack(format=bootstate.FORMAT, size=str(len(program)), crc=str(zlib.crc32(program)))
    return header.ljust(HEADER_SIZE, b"\0") + program


def _unsigned_fields(program: bytes) -> tuple[int, int]:
    """Where a 64-bit PE file has its checksum, and the place and size of its signatures."""
    optional_header = struct.unpack_from("<I", program, 0x3C)[0] + 24
    return optional_header + 64, optional_header + 144


def digest(program: bytes) -> bytes:
    """What Authenticode signs, for a program whose sections have no gaps and whose length is a multiple of 8."""
    checksum, table = _unsigned_fields(program)
    return hashlib.sha256(program[:checksum] + program[checksum + 4 : table] + program[table + 8 :]).digest()


def with_signature(program: bytes, signature: bytes) -> bytes:
    _, table = _unsigned_fields(program)
    return program[:table] + struct.pack("<II", len(program), len(signature)) + program[table + 8 :] + signature


def pack_seed(seed: bytes) -> bytes:
    """Fills its room, so that nothing of an earlier seed stays."""
    if len(seed) > SEED_ROOM - 4:
        raise Failure("the rescue system's keys take more than 1 MiB; list fewer in cluster.authorizedKeys")
    return bootstate.with_crc(seed, SEED_ROOM)


def unpack_seed(stored: bytes) -> bytes | None:
    return stored[4:].rstrip(b"\0") if bootstate.has_crc(stored) else None
