"""The latest snapshot as a backup file, which only the stack's key opens. It is what leaves a control plane."""

import os
import shutil
import subprocess
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path

from monok8s.base import files, paths
from monok8s.base.errors import Failure
from monok8s.etcd import backups, controlplane_files
from monok8s.etcd.rules import archive
from monok8s.etcd.rules.backups import Snapshot, described, newest
from monok8s.etcd.rules.copies import SUFFIX
from monok8s.system import space


def keep_only(directory: Path, name: str) -> None:
    for file in directory.glob(f"*{SUFFIX}"):
        if file.name != name:
            file.unlink()


def _encrypt(snapshot: Path, target: Path) -> None:
    kept = backups.stored_files(snapshot) or controlplane_files.current()
    lines = paths.AUTHORIZED_KEYS.read_text(errors="replace").splitlines()
    recipient = next((line for line in lines if line.startswith("ssh-ed25519 ")), "")
    with (
        snapshot.open("rb") as source,
        target.open("wb") as out,
        subprocess.Popen(["age", "-r", recipient], stdin=subprocess.PIPE, stdout=out, stderr=subprocess.PIPE) as age,
    ):
        assert age.stdin
        with suppress(BrokenPipeError):
            archive.write(age.stdin, source, snapshot.stat().st_size, kept.pki, kept.extras)
        if (said := age.communicate()[1]) or age.returncode:
            raise Failure(f"age cannot encrypt the snapshot: {said.decode(errors='replace')[:200]}")
        os.fsync(out.fileno())


def latest() -> Path | None:
    """Makes it, unless it is there. None while there is no snapshot."""
    with files.locked(paths.BACKUP_LOCK):
        if not (snapshot := newest(backups.listed(), datetime.now(UTC))) or snapshot.cause == "restore":
            return None
        if not (file := paths.SEALED / Path(snapshot.name).with_suffix(SUFFIX)).exists():
            shutil.rmtree(paths.SEALED, ignore_errors=True)
            space.require_free(snapshot.size, "an encrypted copy of the snapshot")
            paths.SEALED.mkdir()
            _encrypt(paths.BACKUPS / snapshot.name, partial := paths.SEALED / ".partial")
            partial.rename(file)
        return file


def held() -> Snapshot | None:
    """On a worker: the snapshot of which it keeps a copy."""
    for file in sorted(paths.BACKUPS.glob(f"*{SUFFIX}"), reverse=True):
        return described(file.with_suffix(".db").name, file.stat().st_size)
    return None
