"""Compresses an image into one zstd file whose chunks can be fetched one by one. See docs/reference/formats.md."""

import hashlib
import struct
from pathlib import Path

import zstandard

from monok8s.release.rules import chunks
from monok8s.release.rules.manifest import IndexLocation, SlotImage

# The next level that gains much, 14, takes ten times as long.
_LEVEL = 9
# The header of a frame that zstd ignores: its magic number and its size.
_SKIPPABLE, _SKIPPABLE_MAGIC = struct.Struct("<II"), 0x184D2A50


def checksum(file: Path) -> str:
    with file.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


def pack(image: Path, out: Path, tree_start: int | None = None) -> SlotImage:
    """Compresses and indexes the image. The index omits the verity tree, which a node can compute itself."""
    target, packer, entries = out / f"{image.name}.zst", zstandard.ZstdCompressor(_LEVEL), []
    size = tree_start or image.stat().st_size
    with image.open("rb") as plain, target.open("wb") as packed:
        for chunk in chunks.cut(plain.read(min(1 << 20, size - at)) for at in range(0, size, 1 << 20)):
            packed.write(frame := packer.compress(chunk))
            entries.append(chunks.entry(chunk, frame))
        if tree := plain.read():
            packed.write(packer.compress(tree))
        table = b"".join(entries)
        packed.write(_SKIPPABLE.pack(_SKIPPABLE_MAGIC, len(table)))
        index = IndexLocation(offset=packed.tell(), size=len(table), sha256=hashlib.sha256(table).hexdigest())
        packed.write(table)
    return SlotImage(
        file=target.name,
        file_size=target.stat().st_size,
        file_sha256=checksum(target),
        size=image.stat().st_size,
        sha256=checksum(image),
        index=index,
    )
