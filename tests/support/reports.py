"""What a healthy node reports."""

from datetime import UTC, datetime, timedelta

from monok8s.base.units import GIB, MIB
from monok8s.cluster.rules.certificates import Certificate
from monok8s.etcd.rules.backups import Schedule, Snapshot
from monok8s.etcd.rules.quorum import Member
from monok8s.hardware.rules.sensors import Temperature, Wear
from monok8s.observe.rules.report import Backups, Etcd, Report, Space

NOW = datetime.now(UTC).replace(microsecond=0)


def days(count):
    return NOW + timedelta(days=count)


def certificate(name, left):
    return Certificate(name=name, not_before=days(-400), not_after=days(left), authority=name == "ca")


def member(name, **fields):
    usual = {"healthy": True, "leader": name == "cp1", "version": "3.6.4", "database_bytes": 5 * MIB}
    return Member(name=name, id="1", address="127.0.0.1", **usual | fields)


def backups(*ages, keep=7):
    taken = tuple(Snapshot(name="", taken=days(-age), cause="scheduled", version="v1.34.3") for age in ages)
    return Backups(schedule=Schedule(keep=keep), snapshots=taken)


def space(**fields):
    return Space(**{"total_bytes": 20 * GIB, "free_bytes": 5 * GIB, "inodes": 1000, "free_inodes": 500} | fields)


def of_worker(**fields):
    usual = {
        "time": datetime.now(UTC),
        "bootstrapped_at": days(-1),
        "data": space(),
        "emmc": Wear(used_percent=10),
        "temperatures": (Temperature(sensor="cluster", celsius=52, limit=85),),
        "certificates": (certificate("ca", 3000), certificate("kubelet", 40)),
    }
    return Report(**usual | fields)


def of_control_plane(**fields):
    held = (certificate("ca", 3000), certificate("apiserver", 300))
    return of_worker(**{"certificates": held, "etcd": Etcd(members=(member("cp1"),)), "backups": backups(1)} | fields)
