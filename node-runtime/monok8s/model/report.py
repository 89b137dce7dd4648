"""What `ctl report` says of a node: the things that fail slowly."""

from datetime import datetime

from monok8s.model.backups import Schedule, Snapshot
from monok8s.model.certificates import Certificate
from monok8s.model.documents import Document, Record
from monok8s.model.quorum import Member

DEFAULT_ETCD_QUOTA = 2 << 30


class Space(Record, frozen=True, kw_only=True):
    total_bytes: int
    free_bytes: int
    inodes: int
    free_inodes: int
    read_only: bool = False
    # That the kernel has run into since the last check.
    errors: int = 0


class Wear(Record, frozen=True, kw_only=True):
    # An upper bound, in steps of ten.
    used_percent: int
    reserve_low: bool = False

    @property
    def is_worn_out(self) -> bool:
        return self.used_percent >= 100 or self.reserve_low


class Temperature(Record, frozen=True, kw_only=True):
    sensor: str
    celsius: float
    # Where the kernel begins to throttle, or else shuts down.
    limit: float | None = None


class DataRepair(Record, frozen=True, kw_only=True):
    # `repaired`, `salvaged` or `failed`, as initramfs/check-data says it.
    outcome: str
    # None if the clock was not set.
    time: datetime | None = None


class Etcd(Record, frozen=True, kw_only=True):
    members: tuple[Member, ...]
    quota_bytes: int = DEFAULT_ETCD_QUOTA


class Backups(Record, frozen=True, kw_only=True):
    schedule: Schedule
    snapshots: tuple[Snapshot, ...] = ()


class Report(Document, frozen=True, kw_only=True):
    """A part is empty if the node has no such thing, or if `faults` says why it cannot be read."""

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
