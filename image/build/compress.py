"""Compresses an image into one zstd file whose chunks can be fetched one by one. See docs/reference/formats.md."""

import hashlib
import os
import struct
from concurrent.futures import ThreadPoolExecutor
from itertools import islice
from pathlib import Path

import zstandard

from monok8s.release.rules import chunks
from monok8s.release.rules.manifest import IndexLocation, SlotImage

# The parser of the high levels, with the least searching. It packs as well as level 13 in about half the time.
_EFFORT = zstandard.ZstdCompressionParameters.from_level(
    14, source_size=chunks.LARGEST, strategy=zstandard.STRATEGY_BTOPT, search_log=1, target_length=8, min_match=3
)
_BATCH = 256
# The header of a frame that zstd ignores: its magic number and its size.
_SKIPPABLE, _SKIPPABLE_MAGIC = struct.Struct("<II"), 0x184D2A50


def checksum(file: Path) -> str:
    with file.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


def _frame(chunk: bytes) -> bytes:
    return zstandard.ZstdCompressor(compression_params=_EFFORT).compress(chunk)


def pack(image: Path, out: Path, tree_start: int | None = None) -> SlotImage:
    """Compresses and indexes the image. The index omits the verity tree, which a node can compute itself."""
    target, entries = out / f"{image.name}.zst", []
    size = tree_start or image.stat().st_size
    with image.open("rb") as plain, target.open("wb") as packed, ThreadPoolExecutor(os.cpu_count()) as pool:
        cut = chunks.cut(plain.read(min(1 << 20, size - at)) for at in range(0, size, 1 << 20))
        while batch := list(islice(cut, _BATCH)):
            for chunk, frame in zip(batch, pool.map(_frame, batch), strict=True):
                packed.write(frame)
                entries.append(chunks.entry(chunk, frame))
        if tree := plain.read():
            packed.write(_frame(tree))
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
