"""Reads and writes a whole disk by offset. Every write is synced and stays inside its partition."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from monok8s.base import units
from monok8s.base.errors import Failure
from monok8s.boot.rules import bootstate, layout

PIECE = units.MIB
_RECORDS = layout.fixed("bootstate").start


class Disk:
    def __init__(self, descriptor: int) -> None:
        self._descriptor = descriptor
        self.size = os.lseek(descriptor, 0, os.SEEK_END)
        # What was read ahead would stay in the page cache.
        os.posix_fadvise(descriptor, 0, 0, os.POSIX_FADV_RANDOM)

    def _uncache(self, offset: int, size: int) -> None:
        os.posix_fadvise(self._descriptor, offset - offset % 4096, size + 2 * 4096, os.POSIX_FADV_DONTNEED)

    def read(self, offset: int, size: int) -> bytes:
        """Reads from the device itself, since a read-back from the page cache would prove nothing."""
        self._uncache(offset, size)
        data = os.pread(self._descriptor, size, offset)
        self._uncache(offset, size)
        return data

    def _write_unsynced(self, offset: int, data: bytes) -> None:
        if os.pwrite(self._descriptor, data, offset) != len(data):
            raise Failure(f"the disk took only part of a write at byte {offset}; it may be failing")

    def write(self, offset: int, data: bytes) -> None:
        self._write_unsynced(offset, data)
        os.fdatasync(self._descriptor)
        self._uncache(offset, len(data))

    def write_all(self, runs: Sequence[tuple[int, bytes]]) -> None:
        """Writes the runs, given in rising order, with one sync for all."""
        for run in runs[:-1]:
            self._write_unsynced(*run)
        self.write(*runs[-1])
        self._uncache(runs[0][0], runs[-1][0] - runs[0][0])

    def read_record(self, offset: int) -> bytes:
        return self.read(_RECORDS + offset, layout.SECTOR)

    def write_record(self, offset: int, record: bytes) -> None:
        if self.read_record(offset) != record:
            self.write(_RECORDS + offset, record)

    def erase_record(self, offset: int) -> None:
        self.write_record(offset, bootstate.ERASED)

    def boot_state(self) -> bootstate.BootState:
        return bootstate.required_state(self.read_record)

    def set_boot_state(self, state: bootstate.BootState) -> None:
        # The copies are first made equal, so that one is valid and current while the other is written.
        # Byte for byte: a record with a later release's fields would be rewritten, and it may be the only valid one.
        for record in filter(None, (bootstate.current_record(self.read_record), state.pack())):
            for offset in bootstate.COPIES:
                self.write_record(offset, record)
                if self.read_record(offset) != record:
                    raise Failure("the boot state does not read back as it was written; the disk may be failing")


@contextmanager
def opened(path: Path) -> Iterator[Disk]:
    descriptor = os.open(path, os.O_RDWR)
    try:
        yield Disk(descriptor)
    finally:
        os.close(descriptor)
