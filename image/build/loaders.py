"""The list of bootloaders. Nothing else in the image's build names one."""

from pathlib import Path
from typing import Protocol

import ubootfiles
import uefifiles

from monok8s.model.board import Board


class BootFiles(Protocol):
    """`parts` is what the bootloader's stage of the Dockerfile has made. Each kind of medium has a function too."""

    def write_slot(self, board: Board, parts: Path, ramdisk: Path, out: Path) -> None:
        """Writes a slot's kernel image."""

    def lay_out_partition(self, board: Board, parts: Path, out: Path) -> None:
        """Writes the boot partition's files, with the rescue system."""

    def digests(self, board: Board, slot: Path, partition: Path) -> dict[str, bytes]:
        """What a stack would sign for Secure Boot, in the results of the other two."""


def of(board: Board) -> BootFiles:
    return uefifiles if board.uefi else ubootfiles
