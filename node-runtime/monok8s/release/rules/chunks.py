"""Splits an image into chunks at boundaries that depend on its content, so that two releases share most chunks."""

import hashlib
import struct
import zlib
from array import array
from collections.abc import Iterable, Iterator
from itertools import accumulate
from typing import NamedTuple

from monok8s.base.errors import Failure

# Every file starts at a multiple of this, in an erofs and in a tar archive inside it. So only these offsets are tried,
# which is fast enough in Python. Never change the numbers: a node splits its own slot with them to find shared chunks.
_SECTOR = 512
_SMALLEST, _ONE_IN, LARGEST = 16 << 10, 96, 256 << 10
# A digest, and the sizes unpacked and packed. The digest only locates a chunk; the manifest's SHA-256 verifies a slot.
_ENTRY = struct.Struct("<12sII")


class Span(NamedTuple):
    start: int
    end: int

    @property
    def size(self) -> int:
        return self.end - self.start


def joined(spans: Iterable[Span]) -> list[Span]:
    """Merges adjacent spans."""
    found: list[Span] = []
    for span in spans:
        found.append(Span(found.pop().start, span.end) if found and found[-1].end == span.start else span)
    return found


def digest(chunk: bytes) -> bytes:
    return hashlib.sha256(chunk).digest()[:12]


def _boundary(data: bytes, start: int) -> int:
    last = min(start + LARGEST, len(data))
    for end in range(start + _SMALLEST, last, _SECTOR):
        if zlib.crc32(data[end - _SECTOR : end]) % _ONE_IN == 0:
            return end
    return last


def cut(pieces: Iterable[bytes]) -> Iterator[bytes]:
    """Splits a stream into chunks. The result does not depend on how the stream is divided into pieces."""
    buffer = b""
    for piece in pieces:
        buffer, start = buffer + piece, 0
        while len(buffer) - start >= LARGEST:
            yield buffer[start : (start := _boundary(buffer, start))]
        buffer = buffer[start:]
    while buffer:
        yield buffer[: (end := _boundary(buffer, 0))]
        buffer = buffer[end:]


def entry(chunk: bytes, frame: bytes) -> bytes:
    return _ENTRY.pack(digest(chunk), len(chunk), len(frame))


class Index:
    """An image's chunks, by number. Each is a zstd frame of its own, and they are in order from the file's start."""

    def __init__(self, table: bytes) -> None:
        if len(table) % _ENTRY.size or not all(0 < size <= LARGEST for _, size, _ in _ENTRY.iter_unpack(table)):
            raise Failure("its index is not a table of chunks")
        self._table = table
        self._places = array("Q", accumulate((size for _, size, _ in _ENTRY.iter_unpack(table)), initial=0))
        self._frames = array("Q", accumulate((size for _, _, size in _ENTRY.iter_unpack(table)), initial=0))
        self.numbers = range(len(self._places) - 1)
        # The size of the data. An image's verity tree follows it.
        self.size = self._places[-1]

    def digest(self, number: int) -> bytes:
        return self._table[number * _ENTRY.size : number * _ENTRY.size + 12]

    def place(self, number: int) -> Span:
        return Span(self._places[number], self._places[number + 1])

    def frame(self, number: int) -> Span:
        return Span(self._frames[number], self._frames[number + 1])

    def firsts(self) -> dict[bytes, int]:
        """The number of the first chunk with each digest, in order."""
        found: dict[bytes, int] = {}
        for number in self.numbers:
            found.setdefault(self.digest(number), number)
        return found
