"""Writes an image to a removable disk, and refuses any disk that the workstation needs."""

import errno
import hashlib
import os
import re
import stat
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from monok8s.base.errors import Failure
from monok8s.base.units import GIB, MIB
from monok8s.boot.rules.layout import SECTOR

_ADVICE = "name the stick as `lsblk` lists it, as in /dev/sdb"
# Room for a stick of 256 GB. Anything larger is more likely a disk of backups.
_LARGEST = 256 * GIB
_FSTAB_TAGS = {"UUID": "by-uuid", "LABEL": "by-label", "PARTUUID": "by-partuuid", "PARTLABEL": "by-partlabel"}


class Stick(NamedTuple):
    path: Path
    number: int
    model: str
    size: int
    # Linux counts the disks that it has seen, which tells this disk from a later one with the same name.
    sequence: str

    def __str__(self) -> str:
        return f"{self.path} ({self.model}, {self.size / GIB:.1f} GiB)"


def _text(file: Path) -> str:
    return file.read_text(errors="replace").strip() if file.is_file() else ""


def _rows(file: Path) -> Iterator[list[str]]:
    return (row for line in _text(file).splitlines() if len(row := line.split()) > 1 and not row[0].startswith("#"))


def _device_name(source: str, root: Path) -> str:
    """The kernel's name for a device, as a mount or fstab gives it."""
    tag, _, value = source.partition("=")
    path = f"/dev/disk/{_FSTAB_TAGS[tag]}/" + value.strip('"') if tag in _FSTAB_TAGS else source
    return Path(os.path.realpath(root / path[1:])).name if path.startswith("/dev/") else ""


def _uses(disk: Path, root: Path) -> Iterator[str]:
    for part in (disk, *sorted(file.parent for file in disk.glob("*/partition"))):
        for row in _rows(root / "proc/self/mountinfo"):
            # btrfs reports a number of its own, so the source counts too.
            if row[2] == _text(part / "dev") or _device_name(row[row.index("-") + 2], root) == part.name:
                yield f"{part.name} is mounted at {row[4]}; unmount it"
        if any(_device_name(row[0], root) == part.name for row in _rows(root / "proc/swaps")):
            yield f"{part.name} is in use as swap; name another disk"
        for holder in part.glob("holders/*"):
            yield f"{part.name} is held by {holder.name} (LVM, RAID or encryption); close that, or name another disk"
        for source, point, *_ in _rows(root / "etc/fstab"):
            if _device_name(source, root) == part.name and not re.match(r"/(media|mnt)(/|$)", point):
                yield f"it is a system disk, as /etc/fstab has {part.name} for {point}; name another disk"


def _is_removable(disk: Path) -> bool:
    on_usb = any(re.fullmatch(r"usb\d+", part) for part in disk.parts)
    is_card = _text(disk / "device/type") == "SD"
    return on_usb or is_card or _text(disk / "removable") == "1" or (disk / "loop").is_dir()


def examine(path: Path, number: int, needed: int, root: Path = Path("/")) -> Stick:
    """Checks that the disk is safe to erase, from /sys and /proc alone, without opening it."""
    disk = (root / f"sys/dev/block/{os.major(number)}:{os.minor(number)}").resolve()
    if not disk.is_dir():
        raise Failure(f"Linux lists no disk for {path}; {_ADVICE}")
    if (disk / "partition").exists():
        raise Failure(f"{path} is a partition; name the whole disk, /dev/{disk.parent.name}")
    labels = (_text(disk / name) for name in ("device/vendor", "device/model", "device/name", "loop/backing_file"))
    model = "".join(filter(str.isprintable, " ".join(filter(None, labels)))) or "unknown model"
    stick = Stick(path, number, model, int(_text(disk / "size")) * SECTOR, _text(disk / "diskseq"))
    causes = [] if _is_removable(disk) else [f"it is built in, so it counts as a system disk; {_ADVICE}"]
    causes += _uses(disk, root)
    if stick.size < needed:
        causes.append(f"it holds {stick.size // MIB} MiB and needs {-(-needed // MIB)}; use a larger one")
    if stick.size > _LARGEST:
        causes.append(f"it is too large for a stick, and may hold your data; use one of {_LARGEST // GIB} GiB or less")
    if _text(disk / "ro") == "1":
        causes.append("it is read-only; move its lock switch, or use another")
    if int(_text(disk / "queue/logical_block_size") or SECTOR) != SECTOR:
        causes.append(f"its sectors are not of {SECTOR} bytes; use another")
    if causes:
        raise Failure(f"refusing to write {stick}: {causes[0]}")
    return stick


def find(path: Path, needed: int) -> Stick:
    if sys.platform != "linux":
        raise Failure(
            f"only on Linux can monok8s tell whether {path} is safe to erase; "
            "write a file with --output, and copy that to the stick with a disk imager"
        )
    if not path.exists():
        raise Failure(f"there is no {path}; {_ADVICE}")
    if not stat.S_ISBLK((status := path.stat()).st_mode):
        raise Failure(f"{path} is not a disk; {_ADVICE}, or write a file with --output")
    stick = examine(path, status.st_rdev, needed)
    if not os.access(path, os.R_OK | os.W_OK):
        raise Failure(f'you may not write {stick}; run `sudo chown "$USER" {path}`, which lasts until it is unplugged')
    return stick


def _chunks(descriptor: int, size: int) -> Iterator[bytes]:
    return (os.pread(descriptor, min(MIB, size - start), start) for start in range(0, size, MIB))


def write(image: Path, chosen: Stick) -> None:
    """Writes the image and reads it back. It checks the disk again first, since a build may have taken an hour."""
    size = image.stat().st_size
    if (now := find(chosen.path, size)) != chosen:
        raise Failure(f"the disk that was {chosen} has changed, and is {now}. Nothing was written; run this again")
    try:
        descriptor = os.open(chosen.path, os.O_RDWR | os.O_EXCL)
    except OSError as error:
        if error.errno != errno.EBUSY:
            raise
        raise Failure(f"refusing to write {chosen}: another program is using it; close that") from None
    written, read = hashlib.sha256(), hashlib.sha256()
    with os.fdopen(descriptor, "r+b") as disk, image.open("rb") as source:
        # An old backup GPT would bring the old partitions back.
        disk.seek(max(0, chosen.size - MIB))
        disk.write(bytes(min(MIB, chosen.size)))
        disk.seek(0)
        for chunk in _chunks(source.fileno(), size):
            written.update(chunk)
            disk.write(chunk)
        disk.flush()
        os.fsync(descriptor)
        os.posix_fadvise(descriptor, 0, 0, os.POSIX_FADV_DONTNEED)
        for chunk in _chunks(descriptor, size):
            read.update(chunk)
    if read.digest() != written.digest():
        raise Failure(f"{chosen} reads back other bytes than were written; use another stick")
