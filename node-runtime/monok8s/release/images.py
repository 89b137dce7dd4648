"""Checks and unpacks the images of a release bundle, and writes them to a disk that nothing else uses."""

import hashlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing

from monok8s.base.errors import Failure
from monok8s.base.streams import unpacked
from monok8s.boot.disk import PIECE, Disk
from monok8s.boot.rules.layout import Partition
from monok8s.release.rules.manifest import Attachment, SlotImage


def checked(image: Attachment, chunks: Iterable[bytes]) -> Iterator[bytes]:
    """Yields the chunks, and raises at the end if the checksum is wrong, so that no wrong file is completed."""
    received = hashlib.sha256()
    for chunk in chunks:
        received.update(chunk)
        yield chunk
    if received.hexdigest() != image.file_sha256:
        raise image.mismatch()


def unpack(image: SlotImage, compressed: Iterable[bytes], store: Callable[[bytes], object]) -> None:
    """Passes the unpacked image to `store` piece by piece. It is verified only at the end."""
    received, size = hashlib.sha256(), 0
    with closing(unpacked(compressed)) as pieces:
        for piece in pieces:
            size += len(piece)
            if size > image.size:
                break
            received.update(piece)
            store(piece)
    if (size, received.hexdigest()) != (image.size, image.sha256):
        raise Failure(f"{image.file} is cut off or changed: it does not unpack to what its manifest says")


def is_written(disk: Disk, image: SlotImage, partition: Partition) -> bool:
    stored = hashlib.sha256()
    for offset in range(0, image.size, PIECE):
        stored.update(disk.read(partition.start + offset, min(PIECE, image.size - offset)))
    return stored.hexdigest() == image.sha256


def write(disk: Disk, image: SlotImage, partition: Partition, compressed: Iterable[bytes]) -> None:
    """Unpacks the image into the partition and reads it back."""
    written = 0

    def store(piece: bytes) -> None:
        nonlocal written
        if written + len(piece) > partition.size:
            raise Failure(f"{image.file} does not fit {partition.name}")
        disk.write(partition.start + written, piece)
        written += len(piece)

    unpack(image, compressed, store)
    if not is_written(disk, image, partition):
        raise Failure(f"{partition.name} does not read back as it was written; the disk may be failing")
