"""Assembles a slot's image from the chunks that the node has, and fetches the rest. See docs/explanation/deltas.md.

Nothing is remembered between two tries: what an earlier one has fetched is found in its place in the idle slot.
"""

import logging
import struct
from array import array
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from functools import lru_cache

from monok8s.base import documents, http, streams
from monok8s.base.errors import Failure, Unreachable
from monok8s.base.http import MAX_DOCUMENT
from monok8s.base.units import MIB
from monok8s.release.rules import chunks, patches, verity
from monok8s.release.rules.chunks import Span
from monok8s.release.rules.manifest import SlotImage
from monok8s.upgrade.host import download
from monok8s.upgrade.host.download import Progress
from monok8s.upgrade.host.slot_writer import SlotWriter

log = logging.getLogger(__name__)
Read = Callable[[int, int], bytes]
# The magic number, the bits of a block's size, and the number of blocks.
_EROFS, _EROFS_MAGIC = struct.Struct("<1024xI8xB23xI"), 0xE0F5E1E2
_PAGE = 64 << 10


def _used(running: SlotWriter, image: SlotImage) -> int:
    """The bytes in use in the running partition. For a kernel a guess; a wrong one costs only time or traffic."""
    magic, bits, blocks = _EROFS.unpack(running.read(0, _EROFS.size))
    used: int = blocks << bits if magic == _EROFS_MAGIC else 2 * image.size
    return min(used, running.partition.size)


def _paged(read: Read) -> Read:
    """Caches reads by page, since a patch makes many small ones close together."""
    page = lru_cache(maxsize=32)(lambda number: read(number * _PAGE, _PAGE))

    def paged(offset: int, size: int) -> bytes:
        pages = range(offset // _PAGE, (offset + size - 1) // _PAGE + 1)
        return b"".join(page(n)[max(offset - n * _PAGE, 0) : offset + size - n * _PAGE] for n in pages)

    return paged


class _Assembly:
    def __init__(self, image: SlotImage, index: chunks.Index, writer: SlotWriter, progress: Progress) -> None:
        self._image, self._index, self._writer, self._progress = image, index, writer, progress
        self._missing = index.firsts()

    def _accepted(self, found: Iterable[bytes]) -> Iterator[tuple[int, bytes]]:
        for chunk in found:
            if (number := self._missing.pop(chunks.digest(chunk), None)) is not None:
                yield self._index.place(number).start, chunk

    def _in_place(self, number: int) -> bytes:
        place = self._index.place(number)
        return self._writer.read(place.start, place.size)

    def take_from(self, running: SlotWriter) -> None:
        used = _used(running, self._image)
        pieces = (running.read(offset, min(MIB, used - offset)) for offset in range(0, used, MIB))
        self._writer.put_all(self._accepted(chunks.cut(self._progress(pieces, used, "copied from the running slot"))))

    def keep_what_is_in_place(self) -> None:
        for digest in [d for d, number in self._missing.items() if chunks.digest(self._in_place(number)) == d]:
            del self._missing[digest]

    def _wanted_segments(self, url: str) -> list[Span]:
        (length,) = patches.LENGTH.unpack(b"".join(http.part(url, Span(0, patches.LENGTH.size))))
        if length > MAX_DOCUMENT:
            raise Failure(f"{url} is not a patch")
        start = patches.LENGTH.size + length
        header = documents.decode(b"".join(http.part(url, Span(patches.LENGTH.size, start))), patches.Header, url)
        wanted, missing = [], set(self._missing.values())
        for segment in header.segments:
            if not missing.isdisjoint(self._index.numbers[segment.first : segment.last + 1]):
                wanted.append(Span(start, start + segment.size))
            start += segment.size
        return wanted

    def _fetched(self, url: str, spans: Iterable[Span]) -> Iterable[bytes]:
        runs = chunks.joined(spans)
        parts = (piece for run in runs for piece in http.part(url, run))
        return self._progress(parts, sum(run.size for run in runs), "fetched")

    def patch(self, url: str, running: SlotWriter) -> None:
        if not self._missing:
            return
        spans, old = self._wanted_segments(url), _paged(running.read)
        for segment in streams.recut(self._fetched(url, spans), (span.size for span in spans)):
            numbers, made = patches.decode(segment, old)
            if not all(number in self._index.numbers for number in numbers):
                raise Failure(f"{url} is for another image")
            self._writer.put_all(self._accepted(streams.recut([made], (self._index.place(n).size for n in numbers))))

    def fetch_the_rest(self, url: str) -> None:
        numbers = array("L", self._missing.values())
        with closing(streams.unpacked(self._fetched(url, map(self._index.frame, numbers)))) as pieces:
            self._writer.put_all(self._accepted(streams.recut(pieces, (self._index.place(n).size for n in numbers))))
        if self._missing:
            raise Failure("a chunk is not the one that its index names")

    def copy_repeats(self) -> None:
        firsts = self._index.firsts()
        repeats = ((n, first) for n in self._index.numbers if (first := firsts[self._index.digest(n)]) != n)
        self._writer.put_all((self._index.place(number).start, self._in_place(first)) for number, first in repeats)

    def _hashes(self, hashed: Span, level: Span) -> Iterator[tuple[int, bytes]]:
        for block, offset in enumerate(range(hashed.start, hashed.end, verity.COVERED)):
            covered = self._writer.read(offset, min(verity.COVERED, hashed.end - offset))
            yield level.start + block * verity.BLOCK, verity.block_of_hashes(covered)

    def compute_tree(self) -> None:
        if self._index.size < self._image.size:
            for hashed, level in verity.levels(self._index.size):
                self._writer.put_all(self._hashes(hashed, level))


def _assemble(
    image: SlotImage, url: str, patch: str, running: SlotWriter, writer: SlotWriter, progress: Progress
) -> None:
    assert image.index
    assembly = _Assembly(image, image.index.read(b"".join(http.part(url, image.index.span))), writer, progress)
    assembly.take_from(running)
    assembly.keep_what_is_in_place()
    try:
        if patch:
            assembly.patch(patch, running)
    except Unreachable:
        raise
    except Failure as failure:
        log.info("going on without a patch: %s", failure)
    assembly.fetch_the_rest(url)
    assembly.copy_repeats()
    assembly.compute_tree()
    if not writer.holds(image, lambda pieces: progress(pieces, image.size, "checked")):
        raise Failure("the parts do not add up to the image")


def write(image: SlotImage, url: str, patch: str, running: SlotWriter, writer: SlotWriter, progress: Progress) -> None:
    """Writes the image, by chunks if possible and else whole. `patch` is a URL that need not exist."""
    if image.index:
        try:
            _assemble(image, url, patch, running, writer, progress)
            return
        except Unreachable:
            raise
        except Failure as failure:
            log.warning("fetching all of %s: %s", image.file, failure)
    with download.whole(image, url, writer.pace, progress) as compressed:
        writer.write_image(image, compressed)
