"""Finds the disk to flash on a machine whose board names none."""

import os
from contextlib import suppress
from pathlib import Path

from msgspec.structs import replace

from monok8s.boot import disk as disks
from monok8s.boot.rules import layout
from monok8s.install.rules.install import Claim, find_install
from monok8s.model.inventory import Disk, choose_disk
from monok8s.system.disks import listed


def _may_be_flashed(disk: Disk) -> bool:
    with suppress(OSError), Path(disk.path).open("rb") as stream:
        name = layout.MEDIUM_NAME.encode()
        return os.pread(stream.fileno(), len(name), layout.MEDIUM_NAME_AT) != name
    return False


def offered() -> list[Disk]:
    """All disks but an installer's medium."""
    return list(filter(_may_be_flashed, listed()))


def _holds(disk: Disk, claim: Claim) -> bool:
    with suppress(OSError), disks.opened(Path(disk.path)) as opened:
        found = find_install(opened.read_record)
        return bool(found and found.identity.is_same_device(claim.identity))
    return False


def with_path(claim: Claim) -> Claim:
    """The claim, with its disk named by the path that it has in this boot."""
    found = offered()
    holding = [disk for disk in found if _holds(disk, claim)]
    chosen = choose_disk(claim.identity.device, claim.disk, found, holding)
    return replace(claim, disk=chosen.path)
