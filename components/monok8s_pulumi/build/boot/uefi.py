"""UEFI as a `BootBuild`."""

import re
import struct

from monok8s.base.errors import Failure
from monok8s.model.board import Board
from monok8s_pulumi.build.boot import seeding
from monok8s_pulumi.build.debian import resolving

STAGE = "uefi"
SOURCES: tuple[str, ...] = (
    "image/uefi/*",
    "image/packages/uefi",
    "image/packages/raspberry-pi",
    "image/Dockerfile#uefi*",
)
SLOT_IMAGE, INSTALLER = "kernel.img", "installer.efi"
USB_PROMPT = "Turn Secure Boot off, and choose it in the firmware's boot menu."
TFTP_PROMPT = "Turn Secure Boot off, and have DHCP name that file. For dnsmasq:"
_SECTION = struct.Struct("<8sIIII16x")


def packages(board: Board) -> dict[str, str]:
    return {"UEFI_PACKAGES": resolving.debians_kernel(board.architecture, board.firmware_on_disk)}


def media(board: Board) -> tuple[str, ...]:
    return () if board.firmware_on_disk else ("usb", "tftp")


def usb_lines(board: Board) -> list[str]:
    return []


def tftp_lines(board: Board, *, server: str, address: str, path: str) -> list[str]:
    if not re.fullmatch(r"[A-Za-z0-9._+/-]{1,127}", path):
        raise Failure(f"DHCP cannot name {path!r}; use up to 127 letters, digits and . _ - + /")
    return [f"dhcp-boot={path},,{server}"]


def activation(board: Board) -> tuple[str, list[str]]:
    return "put the disk first in the firmware's boot order.", []


def seeded(blank: bytes, filler: bytes, seed: bytes) -> bytearray:
    (header,) = struct.unpack_from("<I", blank, 0x3C)
    count, optional_size = struct.unpack_from("<H12xH", blank, header + 6)
    table = blank[header + 24 + optional_size :][: count * _SECTION.size]
    sections = {name: slice(start, start + size) for name, size, _, _, start in _SECTION.iter_unpack(table)}
    return seeding.replace_filler(blank, sections[b".initrd\0"], filler, seed)
