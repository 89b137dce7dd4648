"""The snapshots of etcd that this control plane keeps."""

import logging
import shutil
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path

from monok8s.host import checkpoint, etcd, files, paths
from monok8s.host.machine import Machine
from monok8s.model import backups
from monok8s.model.backups import Cause, Schedule, Snapshot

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


def take(machine: Machine, cause: Cause) -> Path:
    """An older one goes only once this one is whole."""
    with files.locked(paths.BACKUP_LOCK):
        partial = paths.BACKUPS / "partial"
        shutil.rmtree(partial, ignore_errors=True)
        paths.BACKUPS.mkdir(mode=0o700, exist_ok=True)
        partial.mkdir()
        etcd.snapshot(partial / "snapshot")
        file = paths.BACKUPS / backups.name_of(datetime.now(UTC), cause, str(machine.release.version))
        (partial / "snapshot").rename(file)
        partial.rmdir()
        files.sync_folder(paths.BACKUPS)
        _prune()
    log.info("saved %s", file)
    return file


def tend(machine: Machine) -> None:
    if not machine.config.is_control_plane:
        return
    _prune()
    if backups.is_due(schedule(), listed(), datetime.now(UTC)):
        checkpoint.require_room(purpose="a snapshot of etcd")
        take(machine, "scheduled")
