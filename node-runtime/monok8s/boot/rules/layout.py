"""Disk layout, format 1: one GPT for every board."""

from typing import NamedTuple
from uuid import UUID

from monok8s.base.errors import Failure
from monok8s.base.units import GIB, MIB

SECTOR = 512
# A board may keep its firmware between the table and the first partition, so nothing writes there.
TABLE_END = 4096
FIRST_USABLE = 32 * MIB
MIN_DATA = 4 * GIB

_SIZES = {
    "boot": 256 * MIB,
    "bootstate": 32 * MIB,
    "kernelA": 128 * MIB,
    "rootfsA": 3 * GIB,
    "kernelB": 128 * MIB,
    "rootfsB": 3 * GIB,
}
# For mkfs.ext4: only what the driver of every bootloader can read.
PLAIN_EXT4 = ("-O", "^has_journal,^metadata_csum,^metadata_csum_seed,^64bit")
# The GUID of a disk that holds nothing but the rescue system, put there to run the installer.
RESCUE_ONLY = UUID("6d6f6e6f-6b38-4073-8000-726573637565")
# The volume name of an installer's ISO image, and where it lies.
MEDIUM_NAME, MEDIUM_NAME_AT = "MONOK8S_INSTALLER", 0x8028
NAMES = (*_SIZES, "data")


class Partition(NamedTuple):
    name: str
    start: int
    size: int


def _start(name: str) -> int:
    return FIRST_USABLE + sum(_SIZES[earlier] for earlier in NAMES[: NAMES.index(name)])


def fixed(name: str) -> Partition:
    """Any partition but `data`, whose size depends on the disk."""
    return Partition(name, _start(name), _SIZES[name])


def data(disk_size: int) -> Partition:
    start = _start("data")
    # The last MiB is left to the backup table.
    size = (disk_size - MIB - start) // MIB * MIB
    if size < MIN_DATA:
        needed = (start + MIN_DATA + MIB) / GIB
        raise Failure(f"the disk holds {disk_size / GIB:.1f} GiB and monok8s needs {needed:.1f}; use a larger one")
    return Partition("data", start, size)


def _row(partition: Partition, sector: int = SECTOR, kind: str = "linux") -> str:
    return f"start={partition.start // sector}, size={partition.size // sector}, type={kind}, name={partition.name}"


def _script(partitions: list[Partition], *settings: str) -> str:
    # With the usual 128 entries, the table would run into the firmware area.
    header = ["label: gpt", "table-length: 8", f"first-lba: {FIRST_USABLE // SECTOR}", *settings]
    return "\n".join([*header, *map(_row, partitions), ""])


def sfdisk_script(disk_size: int) -> str:
    return _script([*map(fixed, _SIZES), data(disk_size)])


def uefi_script(disk_size: int, sector: int) -> str:
    """The same partitions, in a table of the usual length, which UEFI asks for."""
    rows = (_row(p, sector, "uefi" if p.name == "boot" else "linux") for p in (*map(fixed, _SIZES), data(disk_size)))
    return "\n".join(["label: gpt", *rows, ""])


def rescue_only_script() -> str:
    return _script([fixed("boot")], f"label-id: {RESCUE_ONLY}")


def is_rescue_only(table: bytes) -> bool:
    """Whether the start of a disk shows only our rescue partition. An added partition counts as data."""
    header, entries = table[SECTOR : 2 * SECTOR], table[2 * SECTOR : 4 * SECTOR]
    return header[56:72] == RESCUE_ONLY.bytes_le and not any(entries[128:])
