"""The address and SSH keys on the boot partition, for the rescue system and for when `data` has lost its own."""

import logging
import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from msgspec.structs import replace

from monok8s.base import documents, files, paths
from monok8s.base.errors import Failure
from monok8s.base.process import run
from monok8s.install.rules.install import Seed
from monok8s.system.machine import own_release

log = logging.getLogger(__name__)


@contextmanager
def _mounted(mode: str) -> Iterator[Path]:
    with files.locked(paths.RUN / "seed.lock"):
        # Not a TemporaryDirectory, which would empty a partition that failed to unmount.
        point = Path(tempfile.mkdtemp(dir=paths.RUN))
        try:
            run("mount", "-t", "ext4", "-o", mode, paths.DISK.with_name("boot"), point)
            try:
                yield point / "boot/seed.json"
            finally:
                run("umount", point)
        finally:
            point.rmdir()


def read() -> Seed | None:
    if not paths.DISK.with_name("boot").exists():
        return None
    try:
        with _mounted("ro") as file:
            return files.load(file, Seed)
    except (Failure, OSError) as failure:
        log.warning("warning: cannot read the seed on the boot partition: %s", failure)
        return None


def change(**values: str) -> None:
    """Writes over the file in place. The partition has no journal, and its directory also holds the boot script."""
    if not own_release().board.has_bootloader or not (old := read()) or (new := replace(old, **values)) == old:
        return
    with _mounted("rw,noatime") as file, file.open("r+b") as stream:
        stream.write(documents.encode(new).ljust(file.stat().st_size))
        stream.flush()
        os.fsync(stream.fileno())
