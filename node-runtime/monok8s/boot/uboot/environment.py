"""Finds U-Boot's environment and sets `bootcmd`. An interrupted write can stop a board booting, so writes are rare."""

import logging
import os
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple, Self

from monok8s.base.errors import Failure
from monok8s.base.process import run
from monok8s.boot.uboot import rules
from monok8s.boot.uboot.rules import CopyState
from monok8s.model.hardware import EnvironmentCopy
from monok8s.system import sysfs

log = logging.getLogger(__name__)
_BOOTCMD = b"bootcmd"


class Environment(NamedTuple):
    copy: EnvironmentCopy
    # The device and the offset of each half. Only a redundant environment has two.
    places: tuple[tuple[Path, str], ...]

    @classmethod
    def find(cls, copy: EnvironmentCopy, root: Path = Path("/")) -> Self:
        mtds = (mtd for mtd in root.glob("sys/class/mtd/mtd*") if mtd.name.removeprefix("mtd").isdecimal())
        labels = {mtd.name: sysfs.read(mtd / "name") for mtd in mtds}
        return cls(copy, tuple((root / "dev" / name, offset) for name, offset in rules.places(copy, labels)))

    @property
    def device(self) -> Path:
        return self.places[0][0]

    @property
    def config(self) -> str:
        return "".join(rules.config_line(self.copy, str(device), offset) for device, offset in self.places)

    def _read(self, device: Path, offset: str) -> bytes:
        try:
            with device.open("rb") as stream:
                stream.seek(int(offset, 16))
                return stream.read(int(self.copy.size, 16))
        except OSError as error:
            raise Failure(f"U-Boot's environment on {device} cannot be read ({error.strerror})") from None

    def variables(self) -> dict[bytes, bytes]:
        """Reads the variables. fw_printenv is not used: for a damaged copy it prints defaults of its own."""
        found = rules.variables(self.copy, [self._read(*place) for place in self.places])
        if found is None:
            raise Failure(f"U-Boot's environment on {self.device} has a bad CRC")
        return found

    def has_bootcmd(self, bootcmd: str) -> bool:
        return self.variables().get(_BOOTCMD) == bootcmd.encode()

    def set_bootcmd(self, bootcmd: str) -> None:
        before = self.variables()
        if (wanted := before | {_BOOTCMD: bootcmd.encode()}) == before:
            return
        room = int(self.copy.size, 16) - rules.header_size(self.copy)
        if sum(len(name) + len(value) + 2 for name, value in wanted.items()) >= room:
            raise Failure(f"U-Boot's environment on {self.device} is too full; delete a variable that is not needed")
        with tempfile.NamedTemporaryFile("w", suffix=".config") as config:
            config.write(self.config)
            config.flush()
            run("fw_setenv", "-c", config.name, "bootcmd", bootcmd)
        os.sync()
        if self.variables() != wanted:
            raise Failure(f"U-Boot's environment on {self.device} does not read back as it was written")
        log.info("set U-Boot's bootcmd on %s", self.device)


def _state_of(copy: EnvironmentCopy, bootcmd: str, root: Path) -> CopyState:
    try:
        return CopyState.OURS if Environment.find(copy, root).has_bootcmd(bootcmd) else CopyState.OTHER
    except Failure as failure:
        log.warning("%s", failure)
        return CopyState.UNUSABLE


def _set_or_warn(copy: EnvironmentCopy, bootcmd: str, root: Path) -> bool:
    try:
        Environment.find(copy, root).set_bootcmd(bootcmd)
    except (Failure, OSError) as failure:
        line = f"setenv bootcmd '{bootcmd}'; saveenv"
        log.warning("warning: bootcmd was not set: %s. If no slot starts, type at U-Boot's prompt: %s", failure, line)
        return False
    return True


def after_flash(copies: Sequence[EnvironmentCopy], bootcmd: str, root: Path = Path("/")) -> None:
    """Sets bootcmd in the first copy only: nothing yet shows that the board boots from another."""
    if copies:
        _set_or_warn(copies[0], bootcmd, root)


def after_stock_boot(copies: Sequence[EnvironmentCopy], bootcmd: str, root: Path = Path("/")) -> bool:
    """Sets bootcmd in the copy that the board booted from. True if it did."""
    index = rules.copy_to_repair([_state_of(copy, bootcmd, root) for copy in copies])
    return index is not None and _set_or_warn(copies[index], bootcmd, root)
