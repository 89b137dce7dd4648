"""Gives `data` the rest of its disk: after an image was written to a larger one, or a VM's was enlarged."""

import logging

from monok8s.base import paths
from monok8s.base.process import run
from monok8s.boot import disk as disks
from monok8s.boot import luks
from monok8s.boot.records import SFDISK
from monok8s.boot.rules import layout
from monok8s.system import sysfs
from monok8s.system.disks import sector_size

log = logging.getLogger(__name__)


def grow_data() -> None:
    """Works while `data` is mounted, and goes on from any point at which the power was cut."""
    name = sysfs.read(paths.DISK_NAME)
    partitions = {sysfs.number(one): one.parent for one in (paths.SYS / "block" / name).glob("*/partition")}
    # The owner may have put a partition of their own behind it.
    if len(partitions) != (last := len(layout.NAMES)):
        return
    with disks.opened(paths.DISK) as disk:
        wanted = layout.data(disk.size).size
    if int((partitions[last] / "size").read_text()) * layout.SECTOR < wanted:
        log.info("growing data to %d GiB", wanted >> 30)
        run(*SFDISK, "--relocate", "gpt-bak-std", paths.DEV / name)
        run(*SFDISK, f"--partno={last}", paths.DEV / name, stdin=f"size={wanted // sector_size(paths.DISK)}\n")
        run("partx", "--update", f"--nr={last}", paths.DEV / name)
    if is_encrypted := luks.OPENED.exists():
        luks.grow()
    run("resize2fs", luks.OPENED if is_encrypted else luks.PARTITION, timeout=1800)
