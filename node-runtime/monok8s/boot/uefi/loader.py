"""The UEFI selector as a `Bootloader`. It reads the records itself, and nothing is kept in the firmware's NVRAM."""

from collections.abc import Mapping
from pathlib import Path

from monok8s.base import paths
from monok8s.base.errors import Failure
from monok8s.base.process import CommandFailure, run
from monok8s.boot.records import SFDISK, RecordLoader
from monok8s.boot.rules import bootstate, layout
from monok8s.boot.uefi import rules
from monok8s.model.slot import Slot
from monok8s.system import disks

_SEEDS = [layout.fixed("bootstate").start + copy for copy in rules.SEED_COPIES]
# In it, the kernel's stub names the partition that it was loaded from.
_LOADED_FROM = "firmware/efi/efivars/LoaderDevicePartUUID-4a67b082-0a4c-41cf-b6c7-440b29bb8c4f"
_SECURE_BOOT = "firmware/efi/efivars/SecureBoot-8be4df61-93ca-11d2-aa0d-00e098032b8c"


class Uefi(RecordLoader):
    def enable(self, slot: Slot, signature: bytes = b"") -> None:
        stored = rules.with_header(signature) if signature else bootstate.ERASED
        with self._disk() as disk:
            disk.write(layout.fixed(f"kernel{slot}").start + rules.SIGNATURE_AT, stored)
        super().enable(slot)

    def sign(self, content: Path, signatures: Mapping[str, bytes], certificate: bytes) -> None:
        for name in signatures.keys() & {rules.RESCUE, *rules.SELECTOR.values()}:
            (content / name).write_bytes(rules.with_signature((content / name).read_bytes(), signatures[name]))
        if certificate:
            (content / rules.CERTIFICATE).write_bytes(certificate)
        with self._disk() as disk:
            disk.write_record(rules.SIGNED, bootstate.pack(signed="1") if signatures else bootstate.ERASED)

    def check_firmware(self) -> str | None:
        is_on = (variable := paths.SYS / _SECURE_BOOT).exists() and variable.read_bytes().endswith(b"\1")
        with self._disk() as disk:
            signature = disk.read(layout.fixed(f"kernel{self.committed()}").start + rules.SIGNATURE_AT, layout.SECTOR)
            if not bootstate.unpack(disk.read_record(rules.SIGNED)):
                return "Secure Boot is off, and must stay off: the disk was flashed with no key for it"
        if not bootstate.unpack(signature):
            raise Failure("the committed slot has no signature for Secure Boot; import the keys that flashed it")
        return "Secure Boot is on" if is_on else "Secure Boot is off, and the disk is signed for it"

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
