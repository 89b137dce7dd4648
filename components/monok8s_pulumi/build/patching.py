"""Makes the patch from one release's root to another's: see monok8s.release.rules.patches."""

import os
from bisect import bisect_right
from collections import deque
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import accumulate, islice
from pathlib import Path

import hdiffpatch
import zstandard

from monok8s.base import documents, files
from monok8s.base.errors import Failure
from monok8s.release import repository
from monok8s.release.rules import chunks, patches
from monok8s.release.rules.manifest import SlotImage
from monok8s.release.rules.patches import Copy, Segment

# Files keep their order from one root to the next. So each window of added chunks is matched against the same share of
# the removed chunks, plus a margin. Each match takes about a gigabyte of memory.
_WINDOW, _MARGIN = 96 << 20, 24 << 20
_MAX_WORKERS = 2
_HDIFF_START = b"HDIFF13&\0"


class _Root:
    def __init__(self, directory: Path, image: SlotImage) -> None:
        self._file, self.index = directory / image.file, repository.index_of(directory, image)

    def size(self, number: int) -> int:
        return self.index.place(number).size

    def not_in(self, other: "_Root") -> list[int]:
        shared = other.index.firsts()
        return [number for digest, number in self.index.firsts().items() if digest not in shared]

    def read(self, numbers: Sequence[int]) -> bytes:
        unpacker = zstandard.ZstdDecompressor()
        with self._file.open("rb") as file:
            frames = (os.pread(file.fileno(), span.size, span.start) for span in map(self.index.frame, numbers))
            return b"".join(map(unpacker.decompress, frames))

    def groups(self, numbers: Sequence[int], max_size: int) -> Iterator[list[int]]:
        group: list[int] = []
        size = 0
        for number in numbers:
            if group and size + self.size(number) > max_size:
                yield group
                group, size = [], 0
            group.append(number)
            size += self.size(number)
        if group:
            yield group


def _matches(old: bytes, new: bytes) -> Iterator[tuple[int, int, int]]:
    """Yields each match's offset in `new`, its offset in `old` and its size, parsed from HDiffPatch's output."""
    found = hdiffpatch.diff(old, new, compression=None, validate=False, big_cache_match=True)
    if not found.startswith(_HDIFF_START):
        raise Failure("this hdiffpatch writes a format that monok8s does not read; install hdiffpatch 2")
    octets = islice(found, len(_HDIFF_START), None)

    def number(*, signed: bool = False) -> int:
        first, bits = next(octets), 6 if signed else 7
        value, more = first & ((1 << bits) - 1), first >> bits & 1
        while more:
            octet = next(octets)
            value, more = value << 7 | octet & 0x7F, octet >> 7
        return -value if signed and first >> 7 else value

    _, _, count, *_ = [number() for _ in range(11)]
    old_at = new_at = 0
    for _ in range(count):
        old_at, new_at, size = old_at + number(signed=True), new_at + number(), number()
        yield new_at, old_at, size
        old_at, new_at = old_at + size, new_at + size


class _Source:
    """Chunks of the old root, joined."""

    def __init__(self, root: _Root, numbers: Sequence[int]) -> None:
        self.content, self._spans = root.read(numbers), chunks.joined(map(root.index.place, numbers))
        self._starts = list(accumulate((span.size for span in self._spans), initial=0))

    def in_the_root(self, at: int) -> chunks.Span:
        """Where that byte of the content lies in the root, up to the end of its contiguous span."""
        which = bisect_right(self._starts, at) - 1
        return chunks.Span(self._spans[which].start + at - self._starts[which], self._spans[which].end)

    def read(self, offset: int, size: int) -> bytes:
        which = bisect_right(self._spans, offset, key=lambda span: span.start) - 1
        start = self._starts[which] + offset - self._spans[which].start
        return self.content[start : start + size]


def _segments(source: _Source, new: _Root, numbers: Sequence[int]) -> Iterator[tuple[Segment, bytes]]:
    wanted, end = new.read(numbers), 0
    matches = deque(_matches(source.content, wanted) if source.content else ())
    for group in new.groups(numbers, patches.SEGMENT):
        start, end = end, end + sum(map(new.size, group))
        copies, done = [], start
        while matches and matches[0][0] < end:
            new_at, old_at, size = matches.popleft()
            span = source.in_the_root(old_at)
            if (taken := min(size, span.size, end - new_at)) < size:
                matches.appendleft((new_at + taken, old_at + taken, size - taken))
            copies.append(Copy(new_at - done, span.start, taken))
            done = new_at + taken
        body = patches.encode(group, wanted[start:end], copies, source.read)
        yield Segment(size=len(body), first=group[0], last=group[-1]), body


def write(old_directory: Path, old_root: SlotImage, new_directory: Path, new_root: SlotImage, file: Path) -> None:
    old, new = _Root(old_directory, old_root), _Root(new_directory, new_root)
    removed, added = old.not_in(new), new.not_in(old)
    removed_ends = list(accumulate(map(old.size, removed), initial=0))
    added_ends = dict(zip(added, accumulate(map(new.size, added)), strict=True))

    def of_window(numbers: Sequence[int]) -> list[tuple[Segment, bytes]]:
        scale = removed_ends[-1] / added_ends[added[-1]]
        low, high = added_ends[numbers[0]] * scale - _MARGIN, added_ends[numbers[-1]] * scale + _MARGIN
        high = min(high, low + 2 * _WINDOW)
        near = [number for number, start in zip(removed, removed_ends, strict=False) if low <= start <= high]
        return list(_segments(_Source(old, near), new, numbers))

    with ThreadPoolExecutor(_MAX_WORKERS) as pool:
        made = [segment for window in pool.map(of_window, new.groups(added, _WINDOW)) for segment in window]
    header = documents.encode(patches.Header(segments=tuple(segment for segment, _ in made)))
    files.write_chunks(file, [patches.LENGTH.pack(len(header)), header, *(body for _, body in made)])
