"""Puts a seed into a prebuilt blank medium by overwriting its filler, which needs no tool or Docker engine."""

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
from monok8s_pulumi.build.boot.loaders import BootBuild
from monok8s_pulumi.build.media.recovery import BOOT, TABLE

USB_IMAGE = "installer.img"
# It keeps its length when gzipped, and no sector of it is found anywhere else.
FILLER = hashlib.shake_256(b"the place of a monok8s seed").digest(64 << 10)


def _changed_sectors(old: bytes, new: bytes | bytearray) -> dict[bytes, bytes]:
    pairs = ((old[at : at + SECTOR], new[at : at + SECTOR]) for at in range(0, len(old), SECTOR))
    return {was.ljust(SECTOR, b"\0"): bytes(now).ljust(SECTOR, b"\0") for was, now in pairs if was != now}


def _patched(disk: io.BufferedIOBase, changes: Mapping[bytes, bytes]) -> Iterator[bytes]:
    """Replaces sectors by their content, which works since ext4 keeps a file in whole sectors with no checksum."""
    found = 0
    while chunk := disk.read(MIB):
        sectors = [chunk[at : at + SECTOR] for at in range(0, len(chunk), SECTOR)]
        found += sum(map(changes.__contains__, sectors))
        yield b"".join(map(changes.get, sectors, sectors))
    if found != len(changes):
        raise ValueError("its filler is incomplete")


def _fill(blanks: Path, seed: bytes, kind: str, out: Path, loader: BootBuild) -> None:
    if kind == "recovery":
        packed = io.BytesIO()
        # JSON may end in spaces.
        changes = _changed_sectors(FILLER, seed.ljust(len(FILLER)))
        with gzip.open(blanks / BOOT) as disk, gzip.GzipFile("", "wb", 1, packed, mtime=0) as packing:
            packing.writelines(_patched(disk, changes))
        files.write_chunks(out / BOOT, [packed.getvalue()], 0o600)
        files.write_chunks(out / TABLE, [(blanks / TABLE).read_bytes()], 0o600)
        return
    blank = (blanks / loader.INSTALLER).read_bytes()
    installer = loader.seeded(blank, FILLER, seed)
    if kind == "tftp":
        files.write_chunks(out / loader.INSTALLER, [bytes(installer)], 0o600)
        return
    with (blanks / USB_IMAGE).open("rb") as stick:
        files.write_chunks(out / USB_IMAGE, _patched(stick, _changed_sectors(blank, installer)), 0o600)


def fill(blanks: Path, seed: bytes, kind: str, out: Path, loader: BootBuild) -> None:
    """Writes what image/build/medium.py would, from the files that it built with FILLER as the seed."""
    if len(seed) > len(FILLER) // 2:
        raise Failure(
            f"the installer's seed takes {len(seed)} bytes, and a medium holds {len(FILLER) // 2}; put in less"
        )
    try:
        _fill(blanks, seed, kind, out, loader)
    except (ValueError, LookupError, EOFError, FileNotFoundError, gzip.BadGzipFile, struct.error, zlib.error) as error:
        raise Failure(f"the cached medium is damaged ({error}); delete {blanks} and try again") from None
