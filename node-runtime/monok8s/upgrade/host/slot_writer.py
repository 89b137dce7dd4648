"""Writes a partition of the idle slot while etcd uses the same disk. Offsets count from the partition's start."""

import hashlib
from collections.abc import Callable, Iterable, Iterator

from monok8s.base.errors import Failure
from monok8s.boot import disk as disks
from monok8s.boot.rules.layout import Partition
from monok8s.etcd.rules import pacing
from monok8s.release import images
from monok8s.release.rules.manifest import SlotImage
from monok8s.upgrade.host.pacing import Pace


class SlotWriter:
    def __init__(self, disk: disks.Disk, partition: Partition, pace: Pace) -> None:
        self._disk, self.partition, self.pace = disk, partition, pace
        # How many bytes differed, and so were written.
        self.written = 0

    def _pieces(self, offset: int, size: int) -> Iterator[tuple[int, int]]:
        """Splits a range into pieces, each as its offset on the disk and its size."""
        if offset < 0 or offset + size > self.partition.size:
            raise Failure(f"bytes {offset} to {offset + size} do not fit {self.partition.name}")
        while size > 0:
            piece = min(size, self.pace.write_rate.piece, disks.PIECE)
            yield self.partition.start + offset, piece
            offset, size = offset + piece, size - piece

    def read(self, offset: int, size: int) -> bytes:
        return b"".join(self._disk.read(*piece) for piece in self._pieces(offset, size))

    def put(self, offset: int, data: bytes) -> None:
        """Writes only the blocks that are not yet right, and has synced them when it returns."""
        for place, size in self._pieces(offset, len(data)):
            done = place - self.partition.start - offset
            wanted = data[done : done + size]
            runs = pacing.differing(self._disk.read(place, size), wanted)
            if runs:
                with self.pace.using_the_disk():
                    self._disk.write_all([(place + start, wanted[start:end]) for start, end in runs])
                self.written += sum(end - start for start, end in runs)

    def put_all(self, parts: Iterable[tuple[int, bytes]]) -> None:
        """Writes the parts, joining adjacent ones to save syncs."""
        start, held = 0, bytearray()
        try:
            for offset, data in parts:
                if offset != start + len(held) or len(held) + len(data) > disks.PIECE:
                    self.put(start, bytes(held))
                    start, held = offset, bytearray()
                held += data
        except Failure:
            # What has crossed a slow link is kept.
            self.put(start, bytes(held))
            raise
        self.put(start, bytes(held))

    def holds(self, image: SlotImage, watched: Callable[[Iterable[bytes]], Iterable[bytes]] = iter) -> bool:
        """Whether the partition has the image's checksum."""
        stored = hashlib.sha256()
        for piece in watched(self._disk.read(*piece) for piece in self._pieces(0, image.size)):
            stored.update(piece)
        return stored.hexdigest() == image.sha256

    def write_image(self, image: SlotImage, compressed: Iterable[bytes]) -> None:
        """Unpacks the whole image into the partition and reads it back."""
        done = 0

        def store(piece: bytes) -> None:
            nonlocal done
            self.put(done, piece)
            done += len(piece)

        images.unpack(image, compressed, store)
        if not self.holds(image):
            raise Failure(f"{self.partition.name} does not read back as it was written; the disk may be failing")
