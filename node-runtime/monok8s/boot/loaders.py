"""The list of bootloaders. Nothing else on a node names one."""

from pathlib import Path

from monok8s.base import paths
from monok8s.boot.bootloader import Bootloader
from monok8s.boot.records import RecordLoader
from monok8s.boot.uboot.loader import UBoot
from monok8s.boot.uefi.loader import Uefi
from monok8s.model.board import Board


def of(board: Board | None, disk: Path | None = None, root: Path | None = None) -> Bootloader:
    """The board's bootloader, by default on this node's own disk and in its own root."""
    disk = disk or paths.DISK
    if board and board.uefi:
        return Uefi(disk)
    return UBoot(board, disk, root or paths.ROOT) if board and board.uboot else RecordLoader(disk)
