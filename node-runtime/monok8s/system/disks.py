"""Lists disks, finds one by its serial, and tells whether it holds data."""

import hashlib
import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from monok8s.base import paths
from monok8s.base.process import run
from monok8s.model.board import Board
from monok8s.model.inventory import Disk, printable
from monok8s.system import sysfs

# A lab device sees its host's disks in /sys, so its firmware names its own here.
_OF_THE_LAB = "labdisks"
# sysfs counts in these, whatever a disk's own are.
_SECTOR = 512


class Content(NamedTuple):
    holds_data: bool
    fingerprint: str


def examine(disk: Path, samples: list[bytes]) -> Content:
    """Judges a disk by its signatures and by some of its bytes."""
    signatures = run("wipefs", "--no-act", "--noheadings", "--output", "OFFSET,TYPE,UUID", disk).strip()
    # Erased flash reads as all zeros or all ones.
    holds_data = bool(signatures) or any(sample.strip(b"\0") and sample.strip(b"\xff") for sample in samples)
    return Content(holds_data, f"disk-{hashlib.sha256(b''.join([*samples, signatures.encode()])).hexdigest()[:12]}")


def _serials(block: Path) -> Iterator[str]:
    """Of virtio; of NVMe and MMC; of SCSI and SATA; and of the USB device that the disk is in."""
    yield sysfs.read(block / "serial")
    yield sysfs.read(block / "device/serial")
    if (page := block / "device/vpd_pg80").exists():
        yield page.read_bytes()[4:].decode(errors="replace").strip(" \0")
    if usb := next((above for above in block.resolve().parents if (above / "idVendor").exists()), None):
        yield sysfs.read(usb / "serial")


def sector_size(disk: Path) -> int:
    return int(run("blockdev", "--getss", disk)) if disk.is_block_device() else _SECTOR


def _is_writable_disk(block: Path) -> bool:
    is_real = (block / "device").exists() and not re.fullmatch(r"(sr|fd)\d+|mmcblk\d+boot\d", block.name)
    return is_real and not any(sysfs.number(block / flag) for flag in ("ro", "hidden"))


def listed() -> list[Disk]:
    """Those that can be written. An empty card reader is none."""
    return [
        Disk(
            path=str(paths.DEV / block.name),
            size=sectors * _SECTOR,
            model=printable(sysfs.read(block / "device/model") or sysfs.read(block / "device/name")),
            serials=tuple(dict.fromkeys(filter(None, map(printable, _serials(block))))),
        )
        for block in sorted(paths.SYS.glob("block/*"))
        if _is_writable_disk(block) and (sectors := sysfs.number(block / "size"))
    ]


def by_serial(board: Board) -> dict[str, set[Path]]:
    """A disk may have two serials. Cheap enclosures share one."""
    if board.shared_kernel:
        return {disk.name: {disk} for disk in (paths.DEV / _OF_THE_LAB).glob("*")}
    found: dict[str, set[Path]] = {}
    for block in (paths.SYS / "block").iterdir():
        for serial in filter(None, _serials(block)):
            found.setdefault(serial, set()).add(paths.DEV / block.name)
    return found
