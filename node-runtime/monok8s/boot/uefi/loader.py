"""The UEFI selector as a `Bootloader`. It reads the records itself, and nothing is kept in the firmware's NVRAM."""

from pathlib import Path

from monok8s.base import paths
from monok8s.base.process import CommandFailure, run
from monok8s.boot.records import SFDISK, RecordLoader
from monok8s.boot.rules import layout
from monok8s.boot.uefi import rules
from monok8s.system import disks

_SEEDS = [layout.fixed("bootstate").start + copy for copy in rules.SEED_COPIES]
# In it, the kernel's stub names the partition that it was loaded from.
_LOADED_FROM = "firmware/efi/efivars/LoaderDevicePartUUID-4a67b082-0a4c-41cf-b6c7-440b29bb8c4f"


class Uefi(RecordLoader):
    def partition(self) -> None:
        with self._disk() as disk:
            script = layout.uefi_script(disk.size, disks.sector_size(self._path))
        # Firmware could take what is left of another format for the disk's own.
        run(*SFDISK, "--wipe=always", self._path, stdin=script)

    def write_boot_partition(self, content: Path, seed: bytes) -> None:
        _, start, size = layout.fixed("boot")
        sector = disks.sector_size(self._path)
        # With sectors of 4 KiB, the partition has too few clusters for FAT32.
        kind = ("-F32", "-s4") if sector == layout.SECTOR else ("-F16", "-s2")
        place = (f"-S{sector}", f"-h{start // sector}", f"--offset={start // sector}", "-I", "--mbr=n")
        run("mkfs.fat", *kind, *place, "-nBOOT", self._path, str(size // 1024))
        run("mcopy", "-sQ", "-i", f"{self._path}@@{start}", *sorted(content.iterdir()), "::", timeout=600)
        self.replace_seed(seed)

    def seed(self) -> bytes | None:
        with self._disk() as disk:
            return next(filter(None, (rules.unpack_seed(disk.read(at, rules.SEED_ROOM)) for at in _SEEDS)), None)

    def replace_seed(self, seed: bytes) -> None:
        with self._disk() as disk:
            # A damaged copy goes first, so that a power cut leaves the other.
            for at in sorted(_SEEDS, key=lambda at: bool(rules.unpack_seed(disk.read(at, rules.SEED_ROOM)))):
                disk.write(at, rules.pack_seed(seed))

    def rescue_seed(self) -> bytes | None:
        identifier = (paths.SYS / _LOADED_FROM).read_bytes()[4:].decode("utf-16-le").rstrip("\0").lower()
        try:
            partition = run("blkid", "--output=device", f"--match-token=PARTUUID={identifier}").split()[0]
        except CommandFailure:
            return None
        return Uefi(paths.DEV / (paths.SYS / "class/block" / Path(partition).name).resolve().parent.name).seed()
