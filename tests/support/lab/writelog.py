"""Reads the log of QEMU's blklogwrites driver, and replays it into the states that a power cut can leave."""

import os
import random
import struct
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

MAGIC = 0x6A736677736872
SUPERBLOCK, ENTRY = struct.Struct("<3QI"), struct.Struct("<4Q")
FLUSH, FUA, DISCARD, MARK = 1, 2, 4, 8
_SECTOR = 512


class Write(NamedTuple):
    offset: int
    data: bytes

    @property
    def span(self) -> range:
        return range(self.offset, self.offset + len(self.data))


class Flush(NamedTuple):
    pass


class State(NamedTuple):
    """What the disk file holds until the next state is asked for."""

    # How many writes are whole, and how many flushes came before.
    writes: int
    flushes: int
    # Empty where no write is torn; else a key of TEARS.
    tear: str
    # The bytes that may differ from the state before.
    changed: tuple[range, ...]

    def touches(self, start: int, size: int) -> bool:
        return any(span.start < start + size and start < span.stop for span in self.changed)


def entries(log: Path) -> Iterator[Write | Flush]:
    """A discard counts as a write of zeros."""
    with log.open("rb") as file:
        if not (head := file.read(SUPERBLOCK.size)):
            return
        magic, version, count, sector = SUPERBLOCK.unpack(head)
        assert (magic, version) == (MAGIC, 1), f"{log} is no log of blklogwrites"
        file.seek(sector)
        for _ in range(count):
            first, sectors, flags, _ = ENTRY.unpack_from(file.read(sector))
            assert not flags & MARK, "QEMU writes no marks"
            if flags & FLUSH:
                yield Flush()
            if size := sectors * sector:
                data = bytes(size) if flags & DISCARD else file.read(size)
                assert len(data) == size, f"{log} is cut short"
                yield Write(first * sector, data)
            if flags & FUA:
                yield Flush()


def _cut_short(new: bytes, old: bytes, chance: random.Random) -> bytes:
    """Inside a sector, at a byte that the write changes if one is near."""
    start = chance.randrange(0, len(new), _SECTOR)
    differing = [at for at in range(start, start + _SECTOR) if new[at] != old[at]]
    cut = chance.choice(differing[1:]) if len(differing) > 1 else start + _SECTOR // 2
    return new[:cut] + old[cut:]


def _garbled(new: bytes, old: bytes, chance: random.Random) -> bytes:
    """New bytes, then garbage to the end of one sector, then old bytes."""
    cut = chance.randrange(len(new))
    end = (cut // _SECTOR + 1) * _SECTOR
    return new[:cut] + bytes(byte ^ chance.randrange(1, 256) for byte in new[cut:end]) + old[end:]


TEARS = {"cut short": _cut_short, "garbled": _garbled}


def _merged(spans: Iterable[range]) -> tuple[range, ...]:
    merged: list[range] = []
    for span in sorted(spans, key=lambda span: span.start):
        if merged and span.start <= merged[-1].stop:
            merged[-1] = range(merged[-1].start, max(merged[-1].stop, span.stop))
        else:
            merged.append(span)
    return tuple(merged)


def replay(log: Path, disk: Path, *, singly: range = range(0), seed: int = 0) -> Iterator[State]:
    """Changes `disk`, a copy of the disk from before the recording, into each state in turn.

    The first state is the disk as it is. At each flush that follows a write, and at the log's end, come the states
    with the last write torn in each way, and then the one with it whole. Writes land in the log's order.

    Each write that starts in `singly` gets those states too, flush or not. U-Boot sends none after it erases a trial.
    """
    chance = random.Random(seed)
    changed: list[range] = []
    writes = flushes = 0
    with disk.open("r+b", buffering=0) as file:

        def put(write: Write) -> None:
            assert os.pwrite(file.fileno(), write.data, write.offset) == len(write.data)
            changed.append(write.span)

        def state(tear: str = "") -> State:
            found = State(writes, flushes, tear, _merged(changed))
            changed.clear()
            return found

        def land(write: Write, *, torn: bool) -> Iterator[State]:
            nonlocal writes
            if torn:
                old = os.pread(file.fileno(), len(write.data), write.offset)
                for name, tear in TEARS.items():
                    put(Write(write.offset, tear(write.data, old, chance)))
                    yield state(name)
            put(write)
            writes += 1

        yield state()
        last: Write | None = None
        for entry in entries(log):
            is_write = isinstance(entry, Write)
            boundary = last is not None and (not is_write or last.offset in singly)
            if last:
                yield from land(last, torn=boundary)
            flushes += not is_write
            if boundary:
                yield state()
            last = entry if is_write else None
        if last:
            yield from land(last, torn=True)
            yield state()
