"""U-Boot as a `BootBuild`."""

import gzip
import hashlib
import struct

from monok8s.boot.uboot import scripts
from monok8s.model.board import Board

STAGE = "u-boot"
TOOLS, TOOLS_ARGUMENT, PROGRAMS = "uboot-tools", "UBOOT_TOOLS", ("fw_printenv", "fw_setenv")
TOOLS_SOURCE, SOURCE_ARGUMENT = "u-boot", "UBOOT_SOURCE"
SLOT_IMAGE, INSTALLER = "board.itb", scripts.INSTALLER
PROMPT = "Switch the board on, press a key at U-Boot's countdown, and type:"
usb_lines, tftp_lines = scripts.usb_lines, scripts.tftp_lines
_BEGIN_NODE, _END_NODE, _PROPERTY, _END = 1, 2, 3, 9
# How `gzip -n` starts a stream.
_GZIP = b"\x1f\x8b\x08" + bytes(5)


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


def _archive(seed: bytes) -> bytes:
    """A gzipped cpio archive of /seed.json, for root alone."""

    def entry(name: bytes, mode: int, content: bytes) -> bytes:
        fields = (0, mode, 0, 0, 1, 0, len(content), 0, 0, 0, 0, len(name) + 1, 0)
        header = b"070701" + b"".join(b"%08X" % field for field in fields) + name + b"\0"
        return b"".join(piece + bytes(-len(piece) % 4) for piece in (header, content))

    return gzip.compress(entry(b"seed.json", 0o100600, seed) + entry(b"TRAILER!!!", 0, b""), mtime=0)


def seeded(blank: bytes, filler: bytes, seed: bytes) -> bytearray:
    """The FIT with the seed in the filler's place. It keeps its length, since Linux skips zeros after an archive."""
    places = _properties(blank)
    ramdisk = places[b"/images/ramdisk/data"]
    last = slice(blank.rindex(_GZIP, ramdisk.start, ramdisk.stop), ramdisk.stop)
    if filler not in gzip.decompress(blank[last]):
        raise ValueError("its ramdisk does not end in the filler")
    fit = bytearray(blank)
    fit[last] = _archive(seed).ljust(last.stop - last.start, b"\0")
    checksum = places[b"/images/ramdisk/hash-1/value"]
    if blank[checksum] != hashlib.sha256(memoryview(blank)[ramdisk]).digest():
        raise ValueError("its ramdisk does not have its checksum")
    fit[checksum] = hashlib.sha256(memoryview(fit)[ramdisk]).digest()
    return fit


def activation(board: Board) -> tuple[str, list[str]]:
    return "type at U-Boot's prompt:", [f"setenv bootcmd '{scripts.bootcmd(board)}'", "run bootcmd"]
