"""Further disks, each with one filesystem, mounted under /var/mnt.

That directory and those in it are immutable, so a pod cannot write to one whose disk is missing. This also holds in a
slot whose release knows no volumes.
"""

import fcntl
import logging
import os
import struct
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from monok8s.base import documents, files, paths, schema
from monok8s.base.documents import Record
from monok8s.base.errors import Failure
from monok8s.base.process import CommandFailure, run, succeeds
from monok8s.base.retry import attempts
from monok8s.base.schema import Fault
from monok8s.base.units import MIB
from monok8s.config.rules import settings
from monok8s.config.rules.settings import Object
from monok8s.config.rules.spec import NodeSpec
from monok8s.config.section import Section
from monok8s.model.versions import Version
from monok8s.system import disks
from monok8s.system.machine import Machine

log = logging.getLogger(__name__)
# Written by `check`, so that only a trial formats a disk. One that reads as blank at a boot may be failing.
PLAN = paths.RUN / "volumes-plan.json"
MOUNTED = paths.RUN / "volumes.json"
LABEL = "monok8s-volume"
_GET_FLAGS, _SET_FLAGS, _IMMUTABLE = 0x80086601, 0x40086602, 0x10
# A USB disk takes some seconds to appear.
_AT_BOOT = 10
_FIELDS = {
    "disk": schema.matching(r"[!-.0-~][ -.0-~]{0,99}", "a disk's serial", "S4EWNX0R123456, and not as a path"),
    "wipe": schema.matching(r"disk-[0-9a-f]{12}", "a disk's fingerprint", "the message that refused the disk"),
}
_name = schema.matching(r"[a-z0-9][a-z0-9-]{0,39}", "a name of small letters, digits and hyphens", "media")


class Volume(Record, frozen=True, kw_only=True):
    disk: str
    wipe: str = ""


def _wanted(spec: NodeSpec) -> dict[str, Volume]:
    return {_name(name): volume for name, volume in spec.get("volumes", dict[str, Volume], {}).items()}


def _set_immutable(directory: Path, *, on: bool) -> None:
    descriptor = os.open(directory, os.O_RDONLY | os.O_DIRECTORY)
    try:
        (flags,) = struct.unpack("i", fcntl.ioctl(descriptor, _GET_FLAGS, bytes(4)))
        if bool(flags & _IMMUTABLE) != on:
            fcntl.ioctl(descriptor, _SET_FLAGS, struct.pack("i", flags ^ _IMMUTABLE))
    finally:
        os.close(descriptor)


def _protect() -> None:
    """Before any volume is known, as pods reach a reinstalled node before its settings. A user's files keep it open."""
    paths.VOLUMES.mkdir(parents=True, exist_ok=True)
    if all(each.is_dir() and (each.is_mount() or not any(each.iterdir())) for each in paths.VOLUMES.iterdir()):
        _set_immutable(paths.VOLUMES, on=True)


@contextmanager
def _changing() -> Iterator[None]:
    _set_immutable(paths.VOLUMES, on=False)
    try:
        yield
    finally:
        _protect()


def _find(machine: Machine, name: str, serial: str) -> Path:
    listed = disks.by_serial(machine.release.board)
    own = {each for each, found in listed.items() if any(d.stat().st_rdev == paths.DISK.stat().st_rdev for d in found)}
    if serial in own:
        raise Failure(f"the volume {name} names the disk that the node runs from; choose another")
    if len(found := listed.get(serial, set())) > 1:
        raise Failure(f"the volume {name} names {len(found)} disks, which share that serial; unplug all but one")
    if not found:
        others = ", ".join(sorted(listed.keys() - own)) or "none"
        raise Failure(f"the disk of the volume {name} is missing; plug it in, or correct its serial (found: {others})")
    return found.pop()


def _is_ours(disk: Path) -> bool:
    return run("wipefs", "--no-act", "--noheadings", "--output", "TYPE,LABEL", disk).split() == ["ext4", LABEL]


def _require_erasable(name: str, volume: Volume, disk: Path) -> None:
    with disk.open("rb") as stream:
        first = stream.read(MIB)
        stream.seek(max(0, stream.seek(0, os.SEEK_END) - MIB))
        found = disks.examine(disk, [first, stream.read(MIB)])
    if found.holds_data and volume.wipe != found.fingerprint:
        raise Failure(
            f"the disk of the volume {name} holds data that monok8s did not write. Nothing was written. To erase it "
            f"for good, set volumes.{name}.wipe to {found.fingerprint}"
        )


def _format(name: str, volume: Volume, disk: Path) -> None:
    _require_erasable(name, volume, disk)
    log.info("formatting the disk %s", volume.disk)
    # The kernel refuses this for a disk that is in use, or has a partition that is.
    os.close(os.open(disk, os.O_RDONLY | os.O_EXCL))
    run("wipefs", "--all", "--force", "--quiet", disk)
    run("mkfs.ext4", "-q", "-F", "-m0", "-L", LABEL, disk, timeout=1800)


def _is_mounted(name: str, disk: Path) -> bool:
    point = paths.VOLUMES / name
    return point.is_mount() and point.stat().st_dev == disk.stat().st_rdev


def _mount(name: str, disk: Path) -> None:
    if not _is_ours(disk):
        raise Failure(f"the disk of the volume {name} has lost its filesystem; check it, and run `pulumi up`")
    try:
        # It leaves a filesystem alone that a pod still has mounted.
        run("e2fsck", "-p", disk, timeout=300)
    except CommandFailure as failure:
        if failure.status & 4:
            raise Failure(f"the volume {name} is damaged; run `e2fsck {disk}` on the node") from None
    run("mount", "-t", "ext4", "-o", "noatime,nodev,nosuid", disk, paths.VOLUMES / name)


def _unmount(point: Path) -> None:
    # A disk that has been pulled fails every call.
    while succeeds("umount", "--lazy", point):
        pass


def _put(machine: Machine, name: str, volume: Volume, *, may_format: bool) -> None:
    point, disk = paths.VOLUMES / name, None
    try:
        disk = _find(machine, name, volume.disk)
    finally:
        if not (disk and _is_mounted(name, disk)):
            _unmount(point)
            if not point.exists():
                with _changing():
                    point.mkdir()
            _set_immutable(point, on=True)
    if not _is_mounted(name, disk):
        if may_format and not _is_ours(disk):
            _format(name, volume, disk)
        _mount(name, disk)


def _drop(name: str) -> None:
    if (point := paths.VOLUMES / name).exists():
        _unmount(point)
        _set_immutable(point, on=False)
        with _changing(), suppress(OSError):
            point.rmdir()


class Volumes(Section):
    keys = {"volumes": schema.map_of(schema.record(_FIELDS, "disk"), _name)}

    def validate(self, spec: NodeSpec, version: Version) -> Iterator[Fault]:
        owners: dict[str, str] = {}
        for name, volume in _wanted(spec).items():
            if (owner := owners.setdefault(volume.disk, name)) != name:
                yield Fault(("volumes", name, "disk"), f"is also that of {owner}", "give each volume its own disk")

    def describe(self, before: Object, after: Object) -> list[str]:
        old, new, lines = before.get("volumes") or {}, after.get("volumes") or {}, []
        for name in old | new:
            formats = "ERASES the disk that `wipe` names" if new.get(name, {}).get("wipe") else "formats a blank disk"
            cost = f"{formats}, and mounts it at" if name in new else "keeps its data, and unmounts"
            changed = settings.changes(old.get(name), new.get(name), f"volumes.{name}")
            lines += [f"{line} ({cost} /var/mnt/{name})" for line in changed]
        return lines

    def check(self, machine: Machine, spec: NodeSpec) -> None:
        for name, volume in _wanted(spec).items():
            if not _is_ours(disk := _find(machine, name, volume.disk)):
                _require_erasable(name, volume, disk)
            if (point := paths.VOLUMES / name).is_dir() and not point.is_mount() and any(point.iterdir()):
                raise Failure(f"{point} holds files, which the volume would hide; move them away")
        files.write(PLAN, documents.encode(_wanted(spec)))

    def apply(self, machine: Machine, spec: NodeSpec, before: NodeSpec) -> None:
        wanted, planned, faults = _wanted(spec), files.load(PLAN, dict[str, Volume]), []
        PLAN.unlink(missing_ok=True)
        _protect()
        for name in (files.load(MOUNTED, set[str]) or set()) - wanted.keys():
            _drop(name)
        files.write(MOUNTED, documents.encode(sorted(wanted)))
        for _ in attempts(0 if paths.BOOTSTRAPPED.exists() else _AT_BOOT):
            if (
                not wanted
                or {volume.disk for volume in wanted.values()} <= disks.by_serial(machine.release.board).keys()
            ):
                break
        for name, volume in wanted.items():
            try:
                _put(machine, name, volume, may_format=planned == wanted)
            except (Failure, OSError) as failure:
                faults.append(str(failure))
        if faults:
            raise Failure(". ".join(faults))

    def drift(self, machine: Machine, spec: NodeSpec) -> Iterator[str]:
        for name, volume in _wanted(spec).items():
            try:
                disk = _find(machine, name, volume.disk)
            except Failure:
                if (paths.VOLUMES / name).is_mount():
                    yield f"the disk of the volume {name} has gone"
            else:
                if not _is_mounted(name, disk) and _is_ours(disk):
                    yield f"the volume {name} is not mounted"

    def remove(self, machine: Machine) -> None:
        for name in files.load(MOUNTED, set[str]) or ():
            _drop(name)
        MOUNTED.unlink(missing_ok=True)
