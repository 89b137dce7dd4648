"""The document that `ctl report` prints: the things on a node that fail slowly."""

from datetime import datetime

from monok8s.base.documents import Document, Record
from monok8s.cluster.rules.certificates import Certificate
from monok8s.etcd.rules.backups import Schedule, Snapshot
from monok8s.etcd.rules.database import DEFAULT_QUOTA
from monok8s.etcd.rules.quorum import Member
from monok8s.hardware.rules.sensors import Temperature, Wear


class Space(Record, frozen=True, kw_only=True):
    total_bytes: int
    free_bytes: int
    inodes: int
    free_inodes: int
    read_only: bool = False
    # Filesystem errors that the kernel has counted since the last fsck.
    errors: int = 0


class DataRepair(Record, frozen=True, kw_only=True):
    # `repaired`, `salvaged` or `failed`, as initramfs/check-data says it.
    outcome: str
    # None if the clock was not set.
    time: datetime | None = None


class Etcd(Record, frozen=True, kw_only=True):
    members: tuple[Member, ...]
    quota_bytes: int = DEFAULT_QUOTA


class Backups(Record, frozen=True, kw_only=True):
    schedule: Schedule
    snapshots: tuple[Snapshot, ...] = ()


class Report(Document, frozen=True, kw_only=True):
    """A node's health. A part is empty if the node has no such thing, or if `faults` says why it is unreadable."""

    time: datetime
    bootstrapped_at: datetime | None = None
    data: Space | None = None
    data_repairs: tuple[DataRepair, ...] = ()
    emmc: Wear | None = None
    temperatures: tuple[Temperature, ...] = ()
    certificates: tuple[Certificate, ...] = ()
    etcd: Etcd | None = None
    backups: Backups | None = None
    # While this node holds it.
    virtual_ip: str = ""
    faults: dict[str, str] = {}
