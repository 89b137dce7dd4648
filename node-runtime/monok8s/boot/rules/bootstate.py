"""The `bootstate` partition, format 1, and the choice of a slot.

Each record is one sector that a boot script can import: a CRC-32, then `name=value` strings that end in NUL.
"""

import zlib
from collections.abc import Callable
from typing import NamedTuple

from monok8s.base.errors import Failure
from monok8s.base.units import MIB
from monok8s.boot.rules.layout import SECTOR
from monok8s.model.slot import Slot

FORMAT = "1"
# Records lie 4 MiB apart, so that a write which a power cut tears cannot take a neighbour in its erase block along.
IDENTITY = 0
COPIES = (4 * MIB, 8 * MIB)
TRIAL = 12 * MIB
BAD = {Slot.A: 16 * MIB, Slot.B: 20 * MIB}
INSTALLED = 24 * MIB
ERASED = bytes(SECTOR)

ReadSector = Callable[[int], bytes]


def with_crc(body: bytes, size: int) -> bytes:
    """`size` bytes: a CRC-32 of the rest, which is the body and then zeros."""
    padded = body.ljust(size - 4, b"\0")
    return zlib.crc32(padded).to_bytes(4, "little") + padded


def has_crc(stored: bytes) -> bool:
    return zlib.crc32(stored[4:]).to_bytes(4, "little") == stored[:4]


def pack(**values: str) -> bytes:
    body = b"".join(f"mk_{name}={value}\0".encode() for name, value in sorted(values.items()) if value)
    if len(body) >= SECTOR - 4:
        raise ValueError("a record must fit one sector")
    return with_crc(body, SECTOR)


def unpack(sector: bytes) -> dict[str, str]:
    """The record's values, or none if it is erased or torn."""
    if len(sector) != SECTOR or not has_crc(sector):
        return {}
    pairs = (entry.partition("=") for entry in sector[4:].decode(errors="replace").split("\0"))
    return {name.removeprefix("mk_"): value for name, _, value in pairs if name.startswith("mk_")}


def _slot(text: str | None) -> Slot | None:
    return Slot(text) if text in ("A", "B") else None


class BootState(NamedTuple):
    committed: Slot
    fallback: Slot | None
    # Names the flash that made this disk, which tells this record from one that an earlier install left.
    install: str

    def pack(self) -> bytes:
        return pack(format=FORMAT, committed=self.committed, fallback=self.fallback or "", install=self.install)


def trial_mark(slot: Slot) -> bytes:
    return pack(trial=slot)


def bad_mark(slot: Slot) -> bytes:
    return pack(bad=slot)


def current_record(read: ReadSector) -> bytes | None:
    """The first valid copy of the boot state."""
    for record in map(read, COPIES):
        values = unpack(record)
        if values.get("format") == FORMAT and _slot(values.get("committed")):
            return record
    return None


def state(read: ReadSector) -> BootState | None:
    if not (record := current_record(read)):
        return None
    values = unpack(record)
    return BootState(Slot(values["committed"]), _slot(values.get("fallback")), values.get("install", ""))


def required_state(read: ReadSector) -> BootState:
    if found := state(read):
        return found
    raise Failure("both copies of the boot state are damaged, so the disk may be failing; replace or reinstall it")


class Choice(NamedTuple):
    slot: Slot
    trial: bool


def choose(read: ReadSector, erase: Callable[[int], None]) -> Choice | None:
    """Chooses the slot as the firmware does; None is the rescue system. Only a trial boot writes."""
    current = state(read)
    if not current:
        return None
    if trial := _slot(unpack(read(TRIAL)).get("trial")):
        erase(TRIAL)
        # A trial that cannot be erased would be tried for ever.
        if not unpack(read(TRIAL)):
            return Choice(trial, trial=True)
    for slot in (current.committed, current.fallback):
        if slot and not unpack(read(BAD[slot])):
            return Choice(slot, trial=False)
    return None
