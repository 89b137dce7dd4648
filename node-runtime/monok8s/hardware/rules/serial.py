"""A board's serial, spelled the same whichever way it was read."""

import re

from monok8s.model.hardware import Eeprom


def _clean(text: str) -> str:
    return re.sub(r"[^A-Za-z0-9._:-]", "", text).lstrip("._:-")[:64].upper()


def in_eeprom(eeprom: Eeprom, content: bytes) -> str:
    if not content.startswith(eeprom.magic.encode()):
        return ""
    field = content[int(eeprom.serial_offset, 16) :][: eeprom.serial_size]
    return re.split(rb"[\x00\xff]", field)[0].decode("ascii", "ignore")


def choose(argument: str, eeprom: str, mac: str) -> str:
    passed, stored = _clean(argument), _clean(eeprom)
    # The kernel's command line cuts a serial off at its first space.
    return (stored if stored.startswith(passed) else passed) or _clean(mac)
