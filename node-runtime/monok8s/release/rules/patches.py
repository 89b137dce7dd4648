"""A byte-level delta: how to make a root's new chunks from the bytes of an earlier root. See docs/reference/formats.md.

A new build of a Go program shifts addresses all through it. So a stretch of the old one is copied and then corrected by
differences, nearly all of which are zero.
"""

import lzma
import struct
from collections.abc import Callable, Iterator, Sequence
from itertools import accumulate
from typing import Annotated, NamedTuple

from msgspec import Meta

from monok8s.base.documents import Document, Record
from monok8s.base.errors import Failure
from monok8s.model.versions import ReleaseId

# The most bytes that one segment produces. A node holds a few times this in memory.
SEGMENT = 2 << 20
# A patch starts with the length of its header, and the segments follow that.
LENGTH = struct.Struct("<I")
_SIZES = struct.Struct("<3I")
_FILTERS = [{"id": lzma.FILTER_LZMA2, "preset": 6, "dict_size": SEGMENT, "pb": 0}]
_SLICE = 64 << 10


class Segment(Record, frozen=True, kw_only=True, array_like=True):
    size: Annotated[int, Meta(gt=0, le=2 * SEGMENT)]
    # The range of chunk numbers that it produces.
    first: Annotated[int, Meta(ge=0)]
    last: Annotated[int, Meta(ge=0)]


class Header(Document, frozen=True, kw_only=True):
    segments: tuple[Segment, ...]


class Copy(NamedTuple):
    # How many new bytes come before it.
    after: int
    source: int
    size: int


def file_name(source: ReleaseId) -> str:
    return f"from-{source.version}-{source.build}.patch"


def _bytewise(operation: Callable[[int, int, int], int], one: bytes, other: bytes) -> bytes:
    """Adds or subtracts bytes modulo 256, using big integers: a loop over the bytes would take a board an hour."""
    done = []
    for at in range(0, len(one), _SLICE):
        left, right = one[at : at + _SLICE], other[at : at + _SLICE]
        tops = int.from_bytes(b"\x80" * len(left))
        done.append(operation(int.from_bytes(left), int.from_bytes(right), tops).to_bytes(len(left)))
    return b"".join(done)


def _plus(a: int, b: int, tops: int) -> int:
    return ((a & ~tops) + (b & ~tops)) ^ ((a ^ b) & tops)


def _minus(a: int, b: int, tops: int) -> int:
    return ((a | tops) - (b & ~tops)) ^ ((a ^ ~b) & tops)


def _numbers(values: Sequence[int]) -> bytes:
    return struct.pack(f"<{len(values)}q", *values)


def encode(numbers: Sequence[int], made: bytes, copies: Sequence[Copy], old: Callable[[int, int], bytes]) -> bytes:
    """Encodes a segment. `made` is the numbered chunks, joined. `old` reads the earlier root by offset and size."""
    literal, copied, base, jumps, at, source = [], [], [], [], 0, 0
    for copy in copies:
        literal.append(made[at : (at := at + copy.after)])
        copied.append(made[at : (at := at + copy.size)])
        base.append(old(copy.source, copy.size))
        jumps.append(copy.source - source - copy.after)
        source = copy.source + copy.size
    differences = _bytewise(_minus, b"".join(copied), b"".join(base))
    columns = _numbers([*numbers, *(copy.after for copy in copies), *jumps, *(copy.size for copy in copies)])
    parts = (_SIZES.pack(len(numbers), len(copies), len(differences)), columns, differences, *literal, made[at:])
    return lzma.compress(b"".join(parts), lzma.FORMAT_RAW, filters=_FILTERS)


def decode(segment: bytes, old: Callable[[int, int], bytes]) -> tuple[tuple[int, ...], bytes]:
    """Decodes a segment into chunk numbers and bytes. The caller must verify them, since patches are not signed."""
    try:
        body = lzma.LZMADecompressor(lzma.FORMAT_RAW, filters=_FILTERS).decompress(segment, 4 * SEGMENT)
        chunks, count, copied = _SIZES.unpack_from(body)
        values = struct.unpack_from(f"<{chunks + 3 * count}q", body, _SIZES.size)
    except (lzma.LZMAError, struct.error) as error:
        raise Failure(f"a segment cannot be read: {error}") from None
    afters, jumps, sizes = (values[chunks + column * count :][:count] for column in range(3))
    start = _SIZES.size + 8 * len(values)
    if min([0, *afters, *sizes]) < 0 or sum(sizes) != copied or start + copied > len(body):
        raise Failure("a segment's copies do not add up")
    ends = accumulate(map(sum, zip(afters, jumps, sizes, strict=True)))
    base = b"".join(old(end - size, size) for end, size in zip(ends, sizes, strict=True))
    corrected = _bytewise(_plus, base, body[start : start + copied])

    def parts() -> Iterator[bytes]:
        new, at = start + copied, 0
        for after, size in zip(afters, sizes, strict=True):
            yield body[new : (new := new + after)]
            yield corrected[at : (at := at + size)]
        yield body[new:]

    return values[:chunks], b"".join(parts())
