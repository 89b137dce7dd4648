"""Saves what a trial may change on the data partition, and restores it for the old slot after a rollback."""

import logging
import os
import shutil
from pathlib import Path

from monok8s.base import files, paths
from monok8s.base.process import run
from monok8s.etcd import client as etcd
from monok8s.system.space import require_free

log = logging.getLogger(__name__)
# Not the kubelet's own certificates: it may have rotated them since.
_KUBELET_FILES = ("config.yaml", "kubeadm-flags.env", "instance-config.yaml")


def _copy(source: Path, target: Path) -> None:
    """Copies a directory atomically."""
    partial = target.with_name(target.name + ".partial")
    shutil.rmtree(partial, ignore_errors=True)
    run("cp", "-a", source, partial, timeout=1800)
    os.sync()
    shutil.rmtree(target, ignore_errors=True)
    partial.rename(target)
    files.sync_directory(target.parent)


def _sync_files(source: Path, target: Path, names: set[Path]) -> None:
    """Copies the named files, and deletes those that the source lacks."""
    for name in names:
        if (source / name).is_file():
            files.write(target / name, (source / name).read_bytes(), (source / name).stat().st_mode & 0o777)
        else:
            (target / name).unlink(missing_ok=True)


def _files_under(*directories: Path) -> set[Path]:
    return {file.relative_to(directory) for directory in directories for file in directory.rglob("*") if file.is_file()}


def require_room(besides: int = 0) -> None:
    """Raises unless there is room for etcd's data twice, as a snapshot and as a copy."""
    require_free(besides + 2 * etcd.size(), "the release and etcd's snapshot")


def save() -> None:
    _copy(paths.KUBERNETES, paths.UPGRADE_DIRECTORY / "kubernetes")
    _sync_files(paths.KUBELET, paths.UPGRADE_DIRECTORY / "kubelet", set(map(Path, _KUBELET_FILES)))


def save_etcd() -> None:
    """Copies etcd's data while it is stopped. Only once: a later copy could hold the new etcd's changes."""
    if not (paths.UPGRADE_DIRECTORY / "etcd").exists():
        _copy(paths.ETCD, paths.UPGRADE_DIRECTORY / "etcd")


def drop_etcd_copy() -> None:
    shutil.rmtree(paths.UPGRADE_DIRECTORY / "etcd", ignore_errors=True)


def restore(*, etcd_served: bool) -> None:
    """Puts the checkpoint back. It is safe to interrupt and run again."""
    saved = paths.UPGRADE_DIRECTORY / "kubernetes"
    if not saved.is_dir():
        # Mirroring nothing would delete the cluster's keys.
        log.warning("the checkpoint in %s is gone, so the files stay as the trial left them", paths.UPGRADE_DIRECTORY)
        return
    names = _files_under(saved, paths.KUBERNETES)
    if etcd_served:
        names.discard(etcd.MANIFEST.relative_to(paths.KUBERNETES))
    elif (paths.UPGRADE_DIRECTORY / "etcd").exists():
        # Removed first, as staging has kept room for one copy only.
        shutil.rmtree(paths.ETCD, ignore_errors=True)
        _copy(paths.UPGRADE_DIRECTORY / "etcd", paths.ETCD)
    _sync_files(saved, paths.KUBERNETES, names)
    _sync_files(paths.UPGRADE_DIRECTORY / "kubelet", paths.KUBELET, set(map(Path, _KUBELET_FILES)))
    os.sync()
