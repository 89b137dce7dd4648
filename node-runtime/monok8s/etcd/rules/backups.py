"""Which snapshots of etcd a control plane takes and keeps."""

import re
from collections.abc import Iterable, Sequence
from datetime import UTC, datetime
from typing import Any, Literal

from monok8s.base.documents import Document, Record
from monok8s.etcd.rules.controlplane_files import Extras
from monok8s.model.policy import Duration, duration

Cause = Literal["scheduled", "upgrade", "restore"]
# kubeadm makes every other certificate from these.
PKI_FILES = (
    *("ca.crt", "ca.key", "front-proxy-ca.crt", "front-proxy-ca.key"),
    *("etcd/ca.crt", "etcd/ca.key", "sa.pub", "sa.key"),
)
API_SERVER_PROCESS, ETCD_PROCESS = "^kube-apiserver ", "^etcd .*--data-dir=/var/lib/etcd( |$)"
# More than a cluster writes while a restore prepares.
_MARGIN = 10_000_000
# Faster than any etcd writes, and slow enough that a revision stays exact as a JavaScript number.
_REVISIONS_A_SECOND, _EPOCH = 1_000_000, datetime(2025, 1, 1, tzinfo=UTC)
_STAMP = "%Y%m%dT%H%M%SZ"
_NAME = re.compile(r"([0-9]{8}T[0-9]{6}Z)-([a-z]+)-(v[0-9.]+)\.db")


class Schedule(Document, frozen=True, kw_only=True):
    every: Duration = "24h"
    # How many to keep for each cause. With 0, no snapshot is scheduled.
    keep: int = 7


class Snapshot(Record, frozen=True, kw_only=True):
    name: str
    taken: datetime
    cause: str
    # The version of Kubernetes.
    version: str
    size: int = 0


class Contents(Document, frozen=True, kw_only=True):
    """The first line of a backup on its way to or from a node. The snapshot follows it."""

    size: int
    sha256: str
    pki: dict[str, bytes]
    # None from 3631a2f, and for a snapshot that it stored.
    extras: Extras | None = None
    # The rest is for a restore. These are the documents that kubeadm's own are merged over.
    configuration: list[dict[str, Any]] = []
    kube_proxy: bool = True
    # The revision at which the restored cluster starts.
    revision: int = 0


class ControlPlaneFiles(Document, frozen=True, kw_only=True):
    """The keys and files stored with each snapshot, since the node may be in another cluster when it is fetched."""

    pki: dict[str, bytes]
    extras: Extras = Extras()


class Facts(Document, frozen=True, kw_only=True):
    """What a control plane holds that a restore can use."""

    # The highest revision that it has seen.
    revision: int = 0
    # Its current keys and files, then those of its snapshots, latest first.
    held: tuple[ControlPlaneFiles, ...] = ()


def next_revision(seen: Iterable[int], now: datetime) -> int:
    """A revision above any that a client has seen, so that every watch relists. The clock covers for lost disks."""
    return max(max(seen, default=0) + _MARGIN, int((now - _EPOCH).total_seconds()) * _REVISIONS_A_SECOND)


def restore_command(snapshot: str, size: int, directory: str, member: tuple[str, str], ahead: int) -> list[str]:
    """The command that restores a snapshot. `member` is a name and a peer URL. The revision grows by `ahead`."""
    name, peer = member
    return [
        *("etcdutl", "snapshot", "restore", snapshot, f"--data-dir={directory}"),
        *(f"--name={name}", f"--initial-cluster={name}={peer}", f"--initial-advertise-peer-urls={peer}"),
        *(f"--bump-revision={ahead}", "--mark-compacted"),
        # A database that was copied from etcd's directory is whole pages, with no checksum after them.
        *["--skip-hash-check"] * (size % 4096 == 0),
    ]


def name_of(now: datetime, cause: Cause, version: str) -> str:
    return f"{now:{_STAMP}}-{cause}-{version}.db"


def described(name: str, size: int) -> Snapshot | None:
    if not (match := _NAME.fullmatch(name)):
        return None
    taken = datetime.strptime(match[1], _STAMP).replace(tzinfo=UTC)
    return Snapshot(name=name, taken=taken, cause=match[2], version=match[3], size=size)


def is_due(schedule: Schedule, stored: Sequence[Snapshot], now: datetime) -> bool:
    """Whether a scheduled snapshot is due. One dated in the future is ignored, or it would postpone all others."""
    recent = (s for s in stored if s.cause == "scheduled" and s.taken <= now < s.taken + duration(schedule.every))
    return schedule.keep > 0 and not any(recent)


def _newest_first(stored: Sequence[Snapshot], now: datetime) -> list[Snapshot]:
    """Sorts the snapshots. One dated in the future, by a wrong clock, counts as the oldest."""
    return sorted(stored, key=lambda snapshot: (snapshot.taken <= now, snapshot.taken), reverse=True)


def newest(stored: Sequence[Snapshot], now: datetime) -> Snapshot | None:
    """The best snapshot to restore. One from before a restore holds discarded data, so it is the last choice."""
    return min(_newest_first(stored, now), key=lambda snapshot: snapshot.cause == "restore", default=None)


def surplus(schedule: Schedule, stored: Sequence[Snapshot], now: datetime) -> list[Snapshot]:
    """The snapshots to delete. Each cause has its own limit, so that upgrades do not displace scheduled ones."""
    newest_first = _newest_first(stored, now)
    # Those from before a restore are always kept: each may be the only copy of the cluster that was erased.
    kept = {"scheduled": schedule.keep, "upgrade": max(1, min(schedule.keep, 3))}
    return [s for cause, count in kept.items() for s in [s for s in newest_first if s.cause == cause][count:]]
