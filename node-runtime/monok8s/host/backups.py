"""The snapshots of etcd that this control plane keeps."""

import hashlib
import logging
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import IO

from monok8s.host import checkpoint, etcd, files, paths
from monok8s.host.machine import Machine
from monok8s.host.process import run
from monok8s.model import backups, documents
from monok8s.model.backups import PKI_FILES, Cause, Contents, Schedule, Snapshot
from monok8s.model.errors import Failure

log = logging.getLogger(__name__)


def schedule() -> Schedule:
    return files.load(paths.BACKUP_SCHEDULE, Schedule) or Schedule()


def listed() -> list[Snapshot]:
    """Oldest first."""
    found = []
    for file in sorted(paths.BACKUPS.glob("*.db")):
        with suppress(FileNotFoundError, ValueError):
            found.append(backups.described(file.name, file.stat().st_size))
    return list(filter(None, found))


def _prune() -> None:
    for snapshot in backups.surplus(schedule(), listed(), datetime.now(UTC)):
        (paths.BACKUPS / snapshot.name).unlink(missing_ok=True)


@contextmanager
def _fresh(*, even_if_broken: bool = False) -> Iterator[Path]:
    with files.locked(paths.BACKUP_LOCK):
        partial = paths.BACKUPS / "partial"
        shutil.rmtree(partial, ignore_errors=True)
        paths.BACKUPS.mkdir(mode=0o700, exist_ok=True)
        partial.mkdir()
        try:
            if even_if_broken and etcd.unready():
                run("cp", paths.ETCD / "member/snap/db", partial / "snapshot", timeout=1800)
                os.sync()
            else:
                etcd.snapshot(partial / "snapshot")
            yield partial / "snapshot"
        finally:
            shutil.rmtree(partial)


def take(machine: Machine, cause: Cause) -> Path:
    """An older one goes only once this one is whole."""
    with _fresh(even_if_broken=cause == "restore") as snapshot:
        file = snapshot.rename(paths.BACKUPS / backups.name_of(datetime.now(UTC), cause, str(machine.release.version)))
        files.sync_folder(paths.BACKUPS)
        _prune()
    log.info("saved %s", file)
    return file


def _require_health() -> None:
    # A member that is cut off would give old data.
    if etcd.unready():
        raise Failure("its etcd member is not healthy")
    checkpoint.require_room(purpose="a snapshot of etcd")


def _opened(name: str) -> IO[bytes]:
    if not name:
        _require_health()
        with _fresh() as snapshot:
            return snapshot.open("rb")
    if name not in [snapshot.name for snapshot in listed()]:
        raise Failure(f"there is no snapshot {name[:100]!r}; see `monok8s backup --list`")
    return (paths.BACKUPS / name).open("rb")


def send(name: str, out: IO[bytes]) -> None:
    """That snapshot, or with no name a new one, with the cluster's keys."""
    with _opened(name) as snapshot:
        digest = hashlib.sha256()
        while piece := snapshot.read(1 << 20):
            digest.update(piece)
        pki = {file: (paths.PKI / file).read_bytes() for file in PKI_FILES}
        out.write(documents.encode(Contents(sha256=digest.hexdigest(), size=snapshot.tell(), pki=pki)) + b"\n")
        snapshot.seek(0)
        shutil.copyfileobj(snapshot, out)


def tend(machine: Machine) -> None:
    if not machine.config.is_control_plane:
        return
    _prune()
    if backups.is_due(schedule(), listed(), datetime.now(UTC)):
        _require_health()
        take(machine, "scheduled")
