"""An image as chunks whose borders follow its content, so that two releases share most of theirs."""

import hashlib
import struct
import zlib
from array import array
from collections.abc import Iterable, Iterator
from itertools import accumulate
from typing import NamedTuple

from monok8s.base.errors import Failure

# Every file starts at a multiple of this, in an erofs and in a tar archive inside it. So a border is looked for once a
# sector, which Python is fast enough for. A node cuts its own slot anew: with other numbers it would share nothing.
_SECTOR = 512
_SMALLEST, _ONE_IN, LARGEST = 16 << 10, 96, 256 << 10
# A digest, and the size unpacked and packed. The digest only finds a chunk; the manifest's SHA-256 judges the slot.
_ENTRY = struct.Struct("<12sII")


class Span(NamedTuple):
    start: int
    end: int

    @property
    def size(self) -> int:
        return self.end - self.start


def joined(spans: Iterable[Span]) -> list[Span]:
    """Those that follow one another become one."""
    found: list[Span] = []
    for span in spans:
        found.append(Span(found.pop().start, span.end) if found and found[-1].end == span.start else span)
    return found


def digest(chunk: bytes) -> bytes:
    return hashlib.sha256(chunk).digest()[:12]


def _border(data: bytes, start: int) -> int:
    last = min(start + LARGEST, len(data))
    for end in range(start + _SMALLEST, last, _SECTOR):
        if zlib.crc32(data[end - _SECTOR : end]) % _ONE_IN == 0:
            return end
    return last


def cut(pieces: Iterable[bytes]) -> Iterator[bytes]:
    """The chunks are the same wherever the pieces end."""
    held = b""
    for piece in pieces:
        held, start = held + piece, 0
        while len(held) - start >= LARGEST:
            yield held[start : (start := _border(held, start))]
        held = held[start:]
    while held:
        yield held[: (end := _border(held, 0))]
        held = held[end:]


def entry(chunk: bytes, frame: bytes) -> bytes:
    return _ENTRY.pack(digest(chunk), len(chunk), len(frame))


class Index:
    """Each chunk is a zstd frame of its own. They lie in their order from the start of the file, and go by number."""

    def __init__(self, table: bytes) -> None:
        if len(table) % _ENTRY.size or not all(0 < size <= LARGEST for _, size, _ in _ENTRY.iter_unpack(table)):
            raise Failure("its index is no table of chunks")
        self._table = table
        self._places = array("Q", accumulate((size for _, size, _ in _ENTRY.iter_unpack(table)), initial=0))
        self._frames = array("Q", accumulate((size for _, _, size in _ENTRY.iter_unpack(table)), initial=0))
        self.numbers = range(len(self._places) - 1)
        # What follows in an image is its verity tree.
        self.size = self._places[-1]

    def digest(self, number: int) -> bytes:
        return self._table[number * _ENTRY.size : number * _ENTRY.size + 12]

    def place(self, number: int) -> Span:
        return Span(self._places[number], self._places[number + 1])

    def frame(self, number: int) -> Span:
        return Span(self._frames[number], self._frames[number + 1])

    def firsts(self) -> dict[bytes, int]:
        """The first chunk with each content, in their order."""
        found: dict[bytes, int] = {}
        for number in self.numbers:
            found.setdefault(self.digest(number), number)
        return found
