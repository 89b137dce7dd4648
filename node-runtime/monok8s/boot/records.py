"""A `Bootloader` whose firmware reads the records of the `bootstate` partition, and needs nothing else set."""

import os
from collections.abc import Mapping
from contextlib import AbstractContextManager
from pathlib import Path

from monok8s.base import files
from monok8s.base.errors import Failure
from monok8s.base.process import run
from monok8s.boot import disk as disks
from monok8s.boot import filesystems
from monok8s.boot.rules import bootstate, layout
from monok8s.model.slot import Slot

_SEED = "boot/seed.json"
# An installer never mounts what it writes, so the kernel need not know.
SFDISK = ("sfdisk", "--quiet", "--no-reread", "--no-tell-kernel", "--wipe-partitions=never")


class RecordLoader:
    def __init__(self, disk: Path) -> None:
        self._path = disk

    def _disk(self) -> AbstractContextManager[disks.Disk]:
        return disks.opened(self._path)

    def committed(self) -> Slot:
        with self._disk() as disk:
            return disk.boot_state().committed

    def disable(self, slot: Slot) -> None:
        self.cancel()
        self.commit(slot.other, with_fallback=False)

    def enable(self, slot: Slot, signature: bytes = b"") -> None:
        with self._disk() as disk:
            disk.erase_record(bootstate.BAD[slot])

    def try_once(self, slot: Slot) -> None:
        with self._disk() as disk:
            disk.write_record(bootstate.TRIAL, bootstate.trial_mark(slot))

    def cancel(self) -> None:
        with self._disk() as disk:
            disk.erase_record(bootstate.TRIAL)

    def commit(self, slot: Slot, *, with_fallback: bool) -> None:
        with self._disk() as disk:
            fallback = slot.other if with_fallback else None
            disk.set_boot_state(disk.boot_state()._replace(committed=slot, fallback=fallback))

    def disable_all(self, running: Slot) -> None:
        self.cancel()
        with self._disk() as disk:
            # The running slot last, or a power cut in between would start the other.
            for slot in (running.other, running):
                disk.write_record(bootstate.BAD[slot], bootstate.bad_mark(slot))

    def erase(self) -> None:
        with self._disk() as disk:
            for offset in (*bootstate.COPIES, bootstate.TRIAL, *bootstate.BAD.values()):
                disk.erase_record(offset)

    def partition(self) -> None:
        with self._disk() as disk:
            run(*SFDISK, "--wipe=never", self._path, stdin=layout.sfdisk_script(disk.size))

    def sign(self, content: Path, signatures: Mapping[str, bytes], certificate: bytes) -> None:
        pass

    def write_boot_partition(self, content: Path, seed: bytes) -> None:
        if seed:
            files.write(content / _SEED, seed, 0o600)
        filesystems.make_ext4(self._path, layout.fixed("boot"), content, *layout.PLAIN_EXT4)

    def install(self, nonce: str) -> None:
        with self._disk() as disk:
            disk.set_boot_state(bootstate.BootState(Slot.A, None, nonce))

    def has_state(self) -> bool:
        with self._disk() as disk:
            return bootstate.state(disk.read_record) is not None

    def seed(self) -> bytes | None:
        if not (partition := self._path.with_name("boot")).exists():
            return None
        with filesystems.mounted(partition, "ro") as top:
            return (top / _SEED).read_bytes() if (top / _SEED).exists() else None

    def replace_seed(self, seed: bytes) -> None:
        # In place: the partition has no journal, and the file's directory also holds the rescue system.
        with filesystems.mounted(self._path.with_name("boot"), "rw,noatime") as top, (top / _SEED).open("r+b") as file:
            file.write(seed.ljust((top / _SEED).stat().st_size))
            file.flush()
            os.fsync(file.fileno())

    def rescue_seed(self) -> bytes | None:
        return None

    def activate(self) -> None:
        pass

    def reactivate(self) -> bool:
        return False

    def on_boot(self) -> None:
        pass

    def check_state(self) -> str:
        with self._disk() as disk:
            records = [disk.read_record(offset) for offset in bootstate.COPIES]
        states = [bootstate.state(dict.fromkeys(bootstate.COPIES, record).__getitem__) for record in records]
        if damaged := [str(number) for number, state in enumerate(states, 1) if not state]:
            raise Failure(f"copy {' and '.join(damaged)} is damaged; an upgrade repairs one copy from the other")
        return "both copies are valid"

    def check_firmware(self) -> str | None:
        return None
