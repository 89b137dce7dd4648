"""Reads the address and SSH keys that a flash left on the boot partition, for when `data` has lost its own."""

import logging
import tempfile
from pathlib import Path

from monok8s.base import files, paths
from monok8s.base.errors import Failure
from monok8s.base.process import run
from monok8s.install.rules.install import Seed

log = logging.getLogger(__name__)


def read() -> Seed | None:
    if not (partition := paths.DISK.with_name("boot")).exists():
        return None
    try:
        # Not a TemporaryDirectory, which would empty a partition that failed to unmount.
        point = Path(tempfile.mkdtemp(dir=paths.RUN))
        try:
            run("mount", "-t", "ext4", "-o", "ro", partition, point)
            try:
                return files.load(point / "boot/seed.json", Seed)
            finally:
                run("umount", point)
        finally:
            point.rmdir()
    except (Failure, OSError) as failure:
        log.warning("warning: cannot read the seed on the boot partition: %s", failure)
        return None
