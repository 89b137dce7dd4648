"""Reads a board's serial."""

from contextlib import suppress
from pathlib import Path

from monok8s.base import paths
from monok8s.hardware.rules import serial
from monok8s.model.board import Board
from monok8s.model.hardware import Eeprom
from monok8s.system import ports, sysfs
from monok8s.system.rules import cmdline


def in_eeprom(eeprom: Eeprom, sys: Path) -> str:
    # Search every bus, since bus numbers change between kernels.
    chip = f"*-{int(eeprom.address, 16):04x}"
    for file in (*sys.glob(f"bus/i2c/devices/{chip}/eeprom"), *sys.glob(f"bus/nvmem/devices/{chip}*/nvmem")):
        with suppress(OSError), file.open("rb", buffering=0) as stream:
            if found := serial.in_eeprom(eeprom, stream.read(int(eeprom.serial_offset, 16) + eeprom.serial_size)):
                return found
    return ""


def read(board: Board, interface: str, sys: Path = paths.SYS, command_line: Path = paths.CMDLINE) -> str:
    if board.is_generic:
        # Many PCs have a filler for a serial, and an installer does not know which port a device will use.
        return min((port.mac.upper() for port in ports.wired(sys)), default="")
    return serial.choose(
        cmdline.argument(sysfs.read(command_line), "monok8s.serial"),
        in_eeprom(board.hardware.eeprom, sys) if board.hardware.eeprom else "",
        sysfs.read(sys / "class/net" / interface / "address"),
    )
