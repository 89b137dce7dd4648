"""Reads and writes the files that a control plane needs beside etcd's data."""

import os
from pathlib import Path

from monok8s.base import files, paths
from monok8s.base.errors import Failure
from monok8s.etcd.rules import controlplane_files
from monok8s.etcd.rules.backups import PKI_FILES, PlaneFiles
from monok8s.etcd.rules.controlplane_files import DIRECTORY, MAX_FILE, Extras, File


def _on_node(path: str) -> Path:
    if not controlplane_files.is_plain_path(path):
        raise Failure(f"{path[:100]!r} is no absolute path")
    return paths.KUBERNETES.parents[1] / path.lstrip("/")


def read(path: str) -> File | None:
    if not (file := _on_node(path)).is_file():
        return None
    with file.open("rb") as stream:
        return File(content=stream.read(MAX_FILE + 1), mode=file.stat().st_mode & 0o777)


def extras() -> Extras:
    listing = (f"{DIRECTORY}/{file.relative_to(paths.KUBERNETES)}" for file in paths.KUBERNETES.rglob("*"))
    return controlplane_files.gather(listing, read)


def current() -> PlaneFiles:
    """A key that is missing is left out."""
    held = (name for name in PKI_FILES if (paths.PKI / name).is_file())
    return PlaneFiles(pki={name: (paths.PKI / name).read_bytes() for name in held}, extras=extras())


def place(given: Extras) -> None:
    """Outside /etc/kubernetes a file that is there stays, since it may be the release's, unless it is the key."""
    for path, file in given.files.items():
        held = read(path)
        ours = path.startswith(f"{DIRECTORY}/") or path == given.encryption
        if not held or (ours and held.content != file.content):
            files.write(_on_node(path), file.content, file.mode & 0o777)


def require_placeable(given: Extras) -> None:
    """The root is read-only, so a file of another release's overlay cannot be put back."""
    for path, file in given.files.items():
        held = read(path)
        if not held or (path == given.encryption and held.content != file.content):
            nearest = next(parent for parent in _on_node(path).parents if parent.exists())
            if not os.access(nearest, os.W_OK):
                raise Failure(f"the control plane needs {path}, which cannot be written; add it to `image.overlay`")
