"""A `Bootloader` whose firmware reads the records of the `bootstate` partition, and needs nothing else set."""

from contextlib import AbstractContextManager
from pathlib import Path

from monok8s.base.errors import Failure
from monok8s.boot import disk as disks
from monok8s.boot.rules import bootstate
from monok8s.model.slot import Slot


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

    def enable(self, slot: Slot) -> None:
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

    def install(self, nonce: str) -> None:
        with self._disk() as disk:
            disk.set_boot_state(bootstate.BootState(Slot.A, None, nonce))

    def has_state(self) -> bool:
        with self._disk() as disk:
            return bootstate.state(disk.read_record) is not None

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
