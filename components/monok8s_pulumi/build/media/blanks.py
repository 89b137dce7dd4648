"""Blank media: made once around a filler, and given a seed later by overwriting it, which takes no tool or engine."""

import gzip
import hashlib
import io
import struct
import zlib
from collections.abc import Iterator, Mapping
from pathlib import Path

from monok8s.base import files
from monok8s.base.errors import Failure
from monok8s.base.units import MIB
from monok8s.boot.rules.layout import SECTOR
from monok8s.boot.uboot import scripts as uboot
from monok8s_pulumi.build.media.recovery import BOOT, TABLE

USB_IMAGE = "installer.img"
# It keeps its length when gzipped, and no sector of it is found anywhere else.
FILLER = hashlib.shake_256(b"the place of a monok8s seed").digest(64 << 10)
# How `gzip -n` starts a stream.
_GZIP = b"\x1f\x8b\x08" + bytes(5)
_BEGIN_NODE, _END_NODE, _PROPERTY, _END = 1, 2, 3, 9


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


def _seeded_fit(blank: bytes, seed: bytes) -> bytearray:
    """Of the same length: the ramdisk ends in the filler's archive, and Linux skips zeros after an archive."""
    places = _properties(blank)
    ramdisk = places[b"/images/ramdisk/data"]
    last = slice(blank.rindex(_GZIP, ramdisk.start, ramdisk.stop), ramdisk.stop)
    if FILLER not in gzip.decompress(blank[last]):
        raise ValueError("its ramdisk does not end in the filler")
    fit = bytearray(blank)
    fit[last] = _archive(seed).ljust(last.stop - last.start, b"\0")
    checksum = places[b"/images/ramdisk/hash-1/value"]
    if blank[checksum] != hashlib.sha256(memoryview(blank)[ramdisk]).digest():
        raise ValueError("its ramdisk does not have its checksum")
    fit[checksum] = hashlib.sha256(memoryview(fit)[ramdisk]).digest()
    return fit


def _changed_sectors(old: bytes, new: bytes | bytearray) -> dict[bytes, bytes]:
    pairs = ((old[at : at + SECTOR], new[at : at + SECTOR]) for at in range(0, len(old), SECTOR))
    return {was.ljust(SECTOR, b"\0"): bytes(now).ljust(SECTOR, b"\0") for was, now in pairs if was != now}


def _patched(disk: io.BufferedIOBase, changes: Mapping[bytes, bytes]) -> Iterator[bytes]:
    """ext4 keeps a file in whole sectors and with no checksum, so they are found by content wherever they lie."""
    found = 0
    while chunk := disk.read(MIB):
        sectors = [chunk[at : at + SECTOR] for at in range(0, len(chunk), SECTOR)]
        found += sum(map(changes.__contains__, sectors))
        yield b"".join(map(changes.get, sectors, sectors))
    if found != len(changes):
        raise ValueError("its filler is not whole")


def _fill(blanks: Path, seed: bytes, kind: str, out: Path) -> None:
    if kind == "recovery":
        packed = io.BytesIO()
        # JSON may end in blanks.
        changes = _changed_sectors(FILLER, seed.ljust(len(FILLER)))
        with gzip.open(blanks / BOOT) as disk, gzip.GzipFile("", "wb", 1, packed, mtime=0) as packing:
            packing.writelines(_patched(disk, changes))
        files.write_chunks(out / BOOT, [packed.getvalue()], 0o600)
        files.write_chunks(out / TABLE, [(blanks / TABLE).read_bytes()], 0o600)
        return
    blank = (blanks / uboot.INSTALLER).read_bytes()
    fit = _seeded_fit(blank, seed)
    if kind == "tftp":
        files.write_chunks(out / uboot.INSTALLER, [bytes(fit)], 0o600)
        return
    with (blanks / USB_IMAGE).open("rb") as stick:
        files.write_chunks(out / USB_IMAGE, _patched(stick, _changed_sectors(blank, fit)), 0o600)


def fill(blanks: Path, seed: bytes, kind: str, out: Path) -> None:
    """Makes what image/build/medium.py would, from the files that it has made with FILLER for a seed."""
    if len(seed) > len(FILLER) // 2:
        raise Failure(
            f"the installer's seed takes {len(seed)} bytes, and a medium holds {len(FILLER) // 2}; put in less"
        )
    try:
        _fill(blanks, seed, kind, out)
    except (ValueError, LookupError, EOFError, FileNotFoundError, gzip.BadGzipFile, struct.error, zlib.error) as error:
        raise Failure(f"the cached medium is damaged ({error}); delete {blanks} and try again") from None
