"""Makes the ext4 filesystems of a disk, and mounts its boot partition."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from monok8s.base import files, paths
from monok8s.base.process import run
from monok8s.boot.rules import layout


def make_ext4(disk: Path, partition: layout.Partition, content: Path, *features: str) -> None:
    # A discard would go to the whole disk.
    options = f"offset={partition.start},nodiscard,root_owner=0:0"
    size = f"{partition.size // 1024}k"
    settings = ("-qF", "-b4096", *features, "-L", partition.name, "-E", options)
    run("mkfs.ext4", *settings, "-d", content, disk, size, timeout=600)


@contextmanager
def mounted(partition: Path, mode: str) -> Iterator[Path]:
    with files.locked(paths.RUN / "seed.lock"):
        # Not a TemporaryDirectory, which would empty a partition that failed to unmount.
        point = Path(tempfile.mkdtemp(dir=paths.RUN))
        try:
            run("mount", "-t", "ext4", "-o", mode, partition, point)
            try:
                yield point
            finally:
                run("umount", point)
        finally:
            point.rmdir()
