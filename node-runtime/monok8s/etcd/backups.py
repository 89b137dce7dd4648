"""Takes, prunes and sends this control plane's snapshots of etcd."""

import hashlib
import logging
import mmap
import os
import re
import shutil
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime, timedelta
from io import BufferedReader
from pathlib import Path
from typing import IO, TypeVar

from monok8s.base import documents, files, paths
from monok8s.base.errors import Failure
from monok8s.base.units import MIB
from monok8s.etcd import client as etcd
from monok8s.etcd import controlplane_files
from monok8s.etcd.rules import backups, bolt
from monok8s.etcd.rules import database as etcddb
from monok8s.etcd.rules.backups import Cause, Contents, ControlPlaneFiles, Facts, Schedule, Snapshot
from monok8s.system import space
from monok8s.system.machine import Machine

log = logging.getLogger(__name__)
T = TypeVar("T")
# etcd stops if it cannot make its next log file, of this size.
_LEFT_FOR_ETCD = 64 * MIB
_COPY_TRIES = 5


def schedule() -> Schedule:
    return files.load(paths.BACKUP_SCHEDULE, Schedule) or Schedule()


def listed() -> list[Snapshot]:
    """The stored snapshots, oldest first."""
    found = []
    for file in sorted(paths.BACKUPS.glob("*.db")):
        with suppress(FileNotFoundError, ValueError):
            found.append(backups.described(file.name, file.stat().st_size))
    return list(filter(None, found))


def _prune() -> None:
    for snapshot in backups.surplus(schedule(), listed(), datetime.now(UTC)):
        (paths.BACKUPS / snapshot.name).unlink(missing_ok=True)
    # Key files from before a restore stay, since they may be the last copy of a cluster's keys.
    for file in paths.BACKUPS.glob("*.json"):
        if "-restore-" not in file.name and not file.with_suffix(".db").exists():
            file.unlink()


def _read(database: Path, reader: Callable[[mmap.mmap], T]) -> T:
    if not database.is_file() or not database.stat().st_size:
        raise bolt.Damaged
    with database.open("rb") as stream, mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ) as data:
        return reader(data)


def summary(database: Path) -> etcddb.Summary:
    return _read(database, etcddb.summary)


def require_space() -> None:
    """Fails unless the data partition has room for one copy of the database."""
    space.require_free(etcd.database_size(), "a snapshot", reserve=_LEFT_FOR_ETCD)


@contextmanager
def _partial() -> Iterator[Path]:
    """Yields a temporary path for a snapshot, on the data partition. The caller must hold the backup lock."""
    partial = paths.BACKUPS / "partial"
    shutil.rmtree(partial, ignore_errors=True)
    paths.BACKUPS.mkdir(mode=0o700, exist_ok=True)
    partial.mkdir()
    try:
        yield partial / "snapshot"
    finally:
        shutil.rmtree(partial)


def copy_database(target: Path) -> None:
    """Copies the database of a member that is stopped or has no quorum, and so no longer writes to it."""

    def latest_transactions() -> bytes:
        with etcd.database().open("rb") as stream:
            return stream.read(2 * mmap.PAGESIZE)

    if not etcd.database().is_file():
        raise Failure("it has no database of etcd")
    for _ in range(_COPY_TRIES):
        before = latest_transactions()
        shutil.copyfile(etcd.database(), target)
        if latest_transactions() == before:
            if not summary(target).holds_cluster:
                raise Failure("its etcd is empty")
            os.sync()
            return
        time.sleep(1)
    raise Failure("its etcd keeps writing, so its database cannot be copied; try again")


def keep_files(machine: Machine, cause: Cause) -> Path:
    """Stores the keys and files that go with a snapshot, under a new name. Returns the snapshot's path."""
    paths.BACKUPS.mkdir(mode=0o700, exist_ok=True)
    now = datetime.now(UTC)
    while True:
        file = paths.BACKUPS / backups.name_of(now, cause, str(machine.release.version))
        if cause != "restore" or not any(paths.BACKUPS.glob(f"{file.stem}.*")):
            files.save(file.with_suffix(".json"), controlplane_files.current(), 0o600)
            return file
        now += timedelta(seconds=1)


def take(machine: Machine, cause: Cause, copy: Callable[[Path], None] | None = None) -> Path:
    """Takes and stores a snapshot. Older ones are pruned only once it is complete."""
    with files.locked(paths.BACKUP_LOCK), _partial() as snapshot:
        (copy or etcd.snapshot)(snapshot)
        file = snapshot.rename(keep_files(machine, cause))
        files.sync_directory(paths.BACKUPS)
        if cause != "restore":
            _prune()
    log.info("saved %s", file)
    return file


def _require_health() -> None:
    # A member without a quorum would give stale data.
    if etcd.unready():
        raise Failure("its etcd member is not healthy")


def _fits_in_memory(size: int) -> bool:
    available = re.search(r"MemAvailable: +(\d+) kB", Path("/proc/meminfo").read_text())
    return bool(available and 4 * size < min(int(available[1]) * 1024, shutil.disk_usage(paths.RUN).free))


def _temporary_snapshot(copy: Callable[[Path], None]) -> BufferedReader:
    """Takes a snapshot without storing it. It stays in memory if it fits, so that a full disk does not stop it."""
    with files.locked(paths.BACKUP_LOCK):
        if _fits_in_memory(etcd.database_size()):
            with tempfile.TemporaryDirectory(dir=paths.RUN) as directory:
                copy(snapshot := Path(directory) / "snapshot")
                return snapshot.open("rb")
        require_space()
        with _partial() as snapshot:
            copy(snapshot)
            return snapshot.open("rb")


def _send(snapshot: BufferedReader, stored: ControlPlaneFiles | None, out: IO[bytes]) -> None:
    """Writes a header and the snapshot. Without `stored` it gets the node's keys, which the workstation checks."""
    with snapshot:
        digest = hashlib.file_digest(snapshot, "sha256")
        pki, extras = (stored.pki, stored.extras) if stored else (controlplane_files.current().pki, None)
        out.write(documents.encode(Contents(sha256=digest.hexdigest(), size=snapshot.tell(), pki=pki, extras=extras)))
        out.write(b"\n")
        snapshot.seek(0)
        shutil.copyfileobj(snapshot, out)


def stored_files(snapshot: Path) -> ControlPlaneFiles | None:
    with suppress(Failure):
        return files.load(snapshot.with_suffix(".json"), ControlPlaneFiles)
    return None


def send(name: str, out: IO[bytes]) -> None:
    """Sends the named snapshot, or a new one if the name is empty, with its cluster's keys and files."""
    if not name:
        _require_health()
        _send(_temporary_snapshot(etcd.snapshot), controlplane_files.current(), out)
    elif name in [snapshot.name for snapshot in listed()]:
        file = paths.BACKUPS / name
        _send(file.open("rb"), stored_files(file), out)
    else:
        raise Failure(f"there is no snapshot {name[:100]!r}; see `monok8s backup --list`")


def send_own_data(out: IO[bytes]) -> None:
    """Sends this member's current data, whether or not it has a quorum."""
    _send(_temporary_snapshot(copy_database if etcd.unready() else etcd.snapshot), controlplane_files.current(), out)


def revision(database: Path) -> int | None:
    """The database's latest revision, or None if it cannot be read."""
    # A running etcd may write over the pages that are being read.
    for _ in range(_COPY_TRIES):
        with suppress(bolt.Damaged):
            return _read(database, etcddb.revision)
    return None


def facts() -> Facts:
    stored = [controlplane_files.current()]
    for found in map(stored_files, sorted(paths.BACKUPS.glob("*.json"), reverse=True)):
        if found and found not in stored:
            stored.append(found)
    # After an interrupted restore, the erased cluster's revision is in its last snapshot.
    last = {snapshot.cause: paths.BACKUPS / snapshot.name for snapshot in listed()}
    return Facts(revision=max(revision(file) or 0 for file in (etcd.database(), *last.values())), held=tuple(stored))


def tend(machine: Machine) -> None:
    if not machine.config.is_control_plane:
        return
    with files.locked(paths.BACKUP_LOCK):
        _prune()
    if backups.is_due(schedule(), listed(), datetime.now(UTC)):
        _require_health()
        space.require_free(etcd.database_size(), "a snapshot of etcd")
        take(machine, "scheduled")
