"""Lists the bootloaders that a release can be built for. Nothing else on the workstation names one."""

from typing import Protocol

from monok8s.base.errors import Failure
from monok8s.model.board import Board
from monok8s_pulumi.build.boot import uboot, uefi


class Tools(Protocol):
    """A bootloader's programs, which every root holds."""

    # The Dockerfile's target with them, the build argument that names its image, and those programs.
    TOOLS: str
    TOOLS_ARGUMENT: str
    PROGRAMS: tuple[str, str]
    # Debian's source package for them, and the build argument that names the image with its tarball.
    TOOLS_SOURCE: str
    SOURCE_ARGUMENT: str


class BootBuild(Protocol):
    # The Dockerfile's stage that makes the boot files, and the files and stages that only this bootloader's boards use.
    STAGE: str
    SOURCES: tuple[str, ...]
    # The names of a slot's kernel image, and of the installer's.
    SLOT_IMAGE: str
    INSTALLER: str
    # What a person does with the lines below.
    USB_PROMPT: str
    TFTP_PROMPT: str

    def packages(self, board: Board) -> dict[str, str]:
        """The lock file's sets that its stage takes, by the build argument that names their image."""

    def media(self, board: Board) -> tuple[str, ...]:
        """The kinds of installer media that the board has."""

    def usb_lines(self, board: Board) -> list[str]:
        """What starts the installer from a stick."""

    def tftp_lines(self, board: Board, *, server: str, address: str, path: str) -> list[str]:
        """What starts the installer over TFTP."""

    def activation(self, board: Board) -> tuple[str, list[str]]:
        """Where and what to type so that the board boots its disk, if the installer could not set that."""

    def seeded(self, blank: bytes, filler: bytes, seed: bytes) -> bytearray:
        """An installer that was built around `filler`, with the seed in its place."""


ALL: tuple[BootBuild, ...] = (uboot, uefi)
WITH_TOOLS: tuple[Tools, ...] = (uboot,)


def of(board: Board) -> BootBuild:
    if board.uboot:
        return uboot
    if board.uefi:
        return uefi
    raise Failure(f"the board {board.name} has no bootloader, and needs no medium; name another")
