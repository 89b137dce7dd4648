"""U-Boot's environment: how it is stored, and which copy may be written."""

import zlib
from collections.abc import Mapping, Sequence
from enum import Enum, auto

from monok8s.base.errors import Failure
from monok8s.model.hardware import EnvironmentCopy


class CopyState(Enum):
    OURS = auto()
    OTHER = auto()
    UNUSABLE = auto()


def _mtd(wanted: str, labels: Mapping[str, str]) -> str:
    found = [name for name, label in labels.items() if label == wanted]
    if len(found) != 1:
        raise Failure(
            f"{len(found) or 'no'} MTD devices have the label {wanted}; check the device tree's partitions, "
            "and pass the kernel no mtdparts="
        )
    return found[0]


def places(copy: EnvironmentCopy, labels: Mapping[str, str]) -> list[tuple[str, str]]:
    """The device and offset of each half. `labels` is by MTD name; a neighbouring MTD holds firmware."""
    first = copy.device.removeprefix("/dev/") or _mtd(copy.label, labels)
    if not copy.redundant_offset:
        return [(first, copy.offset)]
    second = _mtd(copy.redundant_label, labels) if copy.redundant_label else first
    return [(first, copy.offset), (second, copy.redundant_offset)]


def config_line(copy: EnvironmentCopy, path: str, offset: str) -> str:
    """A line of fw_env.config. Two lines declare a redundant environment."""
    return " ".join(filter(None, (path, offset, copy.size, copy.sector_size))) + "\n"


def header_size(copy: EnvironmentCopy) -> int:
    """The header's bytes: a CRC, and in a redundant environment a counter of saves."""
    return 5 if copy.redundant_offset else 4


def variables(copy: EnvironmentCopy, halves: Sequence[bytes]) -> dict[bytes, bytes] | None:
    """The variables of the half that U-Boot reads. None if no half has a good CRC."""
    start = header_size(copy)
    valid = [one for one in halves if len(one) > start and zlib.crc32(one[start:]).to_bytes(4, "little") == one[:4]]
    if not valid:
        return None
    counts = valid[0][4], valid[-1][4]
    # The count wraps around.
    second_is_newer = counts == (255, 0) or (counts[1] > counts[0] and counts != (0, 255))
    entries = (b"\0" + valid[-1 if second_is_newer else 0][start:]).partition(b"\0\0")[0].split(b"\0")
    return dict(entry.partition(b"=")[::2] for entry in entries if entry)


def copy_to_repair(states: Sequence[CopyState]) -> int | None:
    """After a stock boot: the first readable copy without our bootcmd, which is the one that U-Boot used."""
    return next((index for index, state in enumerate(states) if state is CopyState.OTHER), None)
