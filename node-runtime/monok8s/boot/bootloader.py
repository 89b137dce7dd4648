"""The interface between a node and its bootloader. Each call that writes has reached the disk when it returns."""

from collections.abc import Mapping
from pathlib import Path
from typing import Protocol

from monok8s.model.slot import Slot


class Bootloader(Protocol):
    def committed(self) -> Slot:
        """The slot that an ordinary boot starts."""

    def disable(self, slot: Slot) -> None:
        """Makes sure that nothing starts this slot, which is about to be written. The other one is committed."""

    def enable(self, slot: Slot, signature: bytes = b"") -> None:
        """Once the slot has been written anew: forgets that it was bad, and stores its kernel's signature."""

    def try_once(self, slot: Slot) -> None:
        """Starts the slot at the next boot only."""

    def cancel(self) -> None:
        """Undoes `try_once`."""

    def commit(self, slot: Slot, *, with_fallback: bool) -> None:
        """Makes it the slot of every ordinary boot. With a fallback, the other slot starts if this one goes bad."""

    def disable_all(self, running: Slot) -> None:
        """Makes the next boot start the rescue system."""

    def erase(self) -> None:
        """The first write of a flash: no earlier install starts from here on."""

    def partition(self) -> None:
        """Writes the partition table."""

    def sign(self, content: Path, signatures: Mapping[str, bytes], certificate: bytes) -> None:
        """Adds the signatures, if there are any, to the directory that will be the boot partition."""

    def write_boot_partition(self, content: Path, seed: bytes) -> None:
        """Writes the directory as the boot partition, and stores the rescue system's seed, if there is one."""

    def install(self, nonce: str) -> None:
        """Ends a flash by committing slot A. `nonce` names the flash."""

    def has_state(self) -> bool:
        """Whether the disk says which slot to start."""

    def seed(self) -> bytes | None:
        """On a node: the rescue system's seed."""

    def replace_seed(self, seed: bytes) -> None:
        """On a node that has one."""

    def rescue_seed(self) -> bytes | None:
        """In a rescue system that was not started with its seed: fetches it. None while its disk has not appeared."""

    def activate(self) -> None:
        """Tells the board's firmware to boot through this loader, after a flash. Trouble only warns."""

    def reactivate(self) -> bool:
        """Does the same from a rescue system that the firmware started itself. True if a reboot reaches a slot."""

    def on_boot(self) -> None:
        """Sets up the loader's own tools for an operator."""

    def check_state(self) -> str:
        """For `ctl check`: says what it saw of the boot state, or raises what is wrong."""

    def check_firmware(self) -> str | None:
        """For `ctl check`: says what it saw of the settings of `activate`. None if the board has none."""
