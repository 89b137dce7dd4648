"""Reads and writes the files that a control plane needs beside etcd's data."""

import os
from pathlib import Path

from monok8s.base import files, paths
from monok8s.base.errors import Failure
from monok8s.etcd.rules import controlplane_files
from monok8s.etcd.rules.backups import PKI_FILES, ControlPlaneFiles
from monok8s.etcd.rules.controlplane_files import DIRECTORY, MAX_FILE, Extras, File


def _on_node(path: str) -> Path:
    if not controlplane_files.is_plain_path(path):
        raise Failure(f"{path[:100]!r} is not an absolute path")
    return paths.KUBERNETES.parents[1] / path.lstrip("/")


def read(path: str) -> File | None:
    if not (file := _on_node(path)).is_file():
        return None
    with file.open("rb") as stream:
        return File(content=stream.read(MAX_FILE + 1), mode=file.stat().st_mode & 0o777)


def extras() -> Extras:
    listing = (f"{DIRECTORY}/{file.relative_to(paths.KUBERNETES)}" for file in paths.KUBERNETES.rglob("*"))
    return controlplane_files.gather(listing, read)


def current() -> ControlPlaneFiles:
    """This node's keys and extra files. A missing key is left out."""
    present = (name for name in PKI_FILES if (paths.PKI / name).is_file())
    return ControlPlaneFiles(pki={name: (paths.PKI / name).read_bytes() for name in present}, extras=extras())


def place(given: Extras) -> None:
    """Writes the files. Outside /etc/kubernetes it overwrites only the encryption key: others may be the release's."""
    for path, file in given.files.items():
        existing = read(path)
        ours = path.startswith(f"{DIRECTORY}/") or path == given.encryption
        if not existing or (ours and existing.content != file.content):
            files.write(_on_node(path), file.content, file.mode & 0o777)


def require_placeable(given: Extras) -> None:
    """Fails if a file would have to go on the read-only root, as one from another release's overlay would."""
    for path, file in given.files.items():
        existing = read(path)
        if not existing or (path == given.encryption and existing.content != file.content):
            nearest = next(parent for parent in _on_node(path).parents if parent.exists())
            if not os.access(nearest, os.W_OK):
                raise Failure(f"the control plane needs {path}, which cannot be written; add it to `image.overlay`")
