"""U-Boot as a `BootBuild`."""

import hashlib
import struct

from monok8s.boot.uboot import scripts
from monok8s.model.board import Board
from monok8s_pulumi.build.boot import seeding

STAGE = "u-boot"
SOURCES: tuple[str, ...] = ("kernel/*", "image/Dockerfile#kernel", "image/Dockerfile#u-boot")
TOOLS, TOOLS_ARGUMENT, PROGRAMS = "uboot-tools", "UBOOT_TOOLS", ("fw_printenv", "fw_setenv")
TOOLS_SOURCE, SOURCE_ARGUMENT = "u-boot", "UBOOT_SOURCE"
SLOT_IMAGE, INSTALLER = "board.itb", scripts.INSTALLER
USB_PROMPT = TFTP_PROMPT = "Switch the board on, press a key at U-Boot's countdown, and type:"
usb_lines, tftp_lines = scripts.usb_lines, scripts.tftp_lines
_BEGIN_NODE, _END_NODE, _PROPERTY, _END = 1, 2, 3, 9


def packages(board: Board) -> dict[str, str]:
    return {}


def media(board: Board) -> tuple[str, ...]:
    return ("usb", "tftp", "recovery")


def _properties(tree: bytes) -> dict[bytes, slice]:
    """Where each value of a flattened device tree lies, by its path."""
    at, strings = struct.unpack_from(">II", tree, 8)
    nodes: list[bytes] = []
    found = {}
    while (token := struct.unpack_from(">I", tree, at)[0]) != _END:
        at += 4
        if token == _BEGIN_NODE:
            nodes.append(tree[at : tree.index(0, at)])
            at += len(nodes[-1]) + 1
        elif token == _END_NODE:
            nodes.pop()
        elif token == _PROPERTY:
            size, name = struct.unpack_from(">II", tree, at)
            at += 8 + size
            found[b"/".join([*nodes, tree[strings + name : tree.index(0, strings + name)]])] = slice(at - size, at)
        at += -at % 4
    return found


def seeded(blank: bytes, filler: bytes, seed: bytes) -> bytearray:
    """The FIT with the seed in the filler's place."""
    places = _properties(blank)
    ramdisk = places[b"/images/ramdisk/data"]
    fit = seeding.replace_filler(blank, ramdisk, filler, seed)
    checksum = places[b"/images/ramdisk/hash-1/value"]
    if blank[checksum] != hashlib.sha256(memoryview(blank)[ramdisk]).digest():
        raise ValueError("its ramdisk does not have its checksum")
    fit[checksum] = hashlib.sha256(memoryview(fit)[ramdisk]).digest()
    return fit


def activation(board: Board) -> tuple[str, list[str]]:
    return "type at U-Boot's prompt:", [f"setenv bootcmd '{scripts.bootcmd(board)}'", "run bootcmd"]
