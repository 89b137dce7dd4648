"""Collects the data of `ctl report`. It changes nothing, and a part that cannot be read does not affect the others."""

import json
import os
from collections.abc import Callable
from datetime import UTC, datetime
from pathlib import Path
from typing import TypeVar

import yaml

from monok8s.base import paths
from monok8s.base.errors import Failure
from monok8s.base.process import run
from monok8s.cluster import certificates
from monok8s.etcd import backups
from monok8s.etcd import client as etcd
from monok8s.hardware import sensors
from monok8s.hardware.rules.sensors import Wear
from monok8s.observe.rules.report import Backups, DataRepair, Etcd, Report, Space
from monok8s.system import sysfs
from monok8s.system.machine import own_config, own_release

T = TypeVar("T")
_FIRST_PLAUSIBLE_YEAR = 2025


def repairs_directory() -> Path:
    """Where the initramfs leaves e2fsck's output, in a file named after the outcome."""
    return paths.STATE / "data-repairs"


def _written(file: Path) -> datetime | None:
    if not file.exists():
        return None
    time = datetime.fromtimestamp(int(file.stat().st_mtime), UTC)
    return time if time.year >= _FIRST_PLAUSIBLE_YEAR else None


def _space() -> Space:
    usage, number = os.statvfs(paths.STATE), paths.STATE.stat().st_dev
    name = (paths.SYS / f"dev/block/{os.major(number)}:{os.minor(number)}").resolve().name
    return Space(
        total_bytes=usage.f_blocks * usage.f_frsize,
        free_bytes=usage.f_bavail * usage.f_frsize,
        inodes=usage.f_files,
        free_inodes=usage.f_favail,
        read_only=bool(usage.f_flag & os.ST_RDONLY),
        errors=sysfs.number(paths.SYS / "fs/ext4" / name / "errors_count") or 0,
    )


def _repairs() -> tuple[DataRepair, ...]:
    return tuple(DataRepair(outcome=file.name, time=_written(file)) for file in sorted(repairs_directory().glob("*")))


def _wear() -> Wear | None:
    return sensors.wear(paths.SYS / "class/block" / sysfs.read(paths.DISK_NAME) / "device")


def _etcd() -> Etcd:
    return Etcd(members=tuple(etcd.members()), quota_bytes=etcd.quota())


def _backups() -> Backups:
    return Backups(schedule=backups.schedule(), snapshots=tuple(backups.listed()))


def _virtual_ip() -> str:
    if not (host := own_config().virtual_ip):
        return ""
    links = json.loads(run("ip", "-json", "-4", "address"))
    return host if any(held.get("local") == host for link in links for held in link.get("addr_info", [])) else ""


def current() -> Report:
    board, has_etcd = own_release().board, etcd.MANIFEST.exists()
    faults: dict[str, str] = {}

    def part(name: str, read: Callable[[], T], *, applies: bool = True) -> T | None:
        try:
            return read() if applies else None
        except yaml.YAMLError:
            faults[name] = "a file that it is read from is damaged"
            return None
        except (Failure, OSError, ValueError, LookupError, TypeError) as fault:
            faults[name] = " ".join(str(fault).split())
            return None

    return Report(
        bootstrapped_at=_written(paths.BOOTSTRAPPED),
        data=part("data", _space),
        data_repairs=part("dataRepairs", _repairs) or (),
        emmc=part("emmc", _wear),
        # A lab device would give its host's.
        temperatures=part("temperatures", lambda: sensors.temperatures(paths.SYS), applies=not board.shared_kernel)
        or (),
        certificates=tuple(part("certificates", certificates.listed) or ()),
        etcd=part("etcd", _etcd, applies=has_etcd),
        backups=part("backups", _backups, applies=has_etcd),
        virtual_ip=part("virtualIp", _virtual_ip, applies=has_etcd) or "",
        faults=faults,
        # Last, since the workstation compares it with its own clock.
        time=datetime.now(UTC).replace(microsecond=0),
    )
