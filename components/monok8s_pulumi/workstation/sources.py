"""Finds and hashes the source that releases are built from."""

import hashlib
import json
import os
from collections.abc import Iterator
from functools import cache
from pathlib import Path

from monok8s.model.versions import Version

_PACKAGE = Path(__file__).resolve().parents[1]
# A wheel carries the source inside the package, laid out as in a checkout. tools/wheel.py puts it there.
IS_INSTALLED = (_PACKAGE / "_source").is_dir()
ROOT = _PACKAGE / "_source" if IS_INSTALLED else _PACKAGE.parents[1]
# Where the user's own *.work files are, which is never in site-packages.
WORK = Path() if IS_INSTALLED else ROOT
# Keep in step with .dockerignore and tools/wheel.py.
BUILD_DIRECTORIES = ("image", "initramfs", "kernel", "node-runtime")


@cache
def pinned_versions() -> list[Version]:
    """The Kubernetes versions that come as prebuilt packages."""
    return sorted(map(Version.parse, json.loads((ROOT / "image/versions.json").read_text())["kubernetes"]))


def alpine_versions(kubernetes: Version) -> tuple[str, str]:
    """The pinned versions of Alpine, and of the CRI-O for that Kubernetes minor."""
    pins = json.loads((ROOT / "image/alpine-versions.json").read_text())
    by_minor = {Version.parse(version).series: version for version in pins["cri-o"]}
    return pins["alpine"], by_minor[kubernetes.series]


def _walk(root: Path, directory: str) -> Iterator[str]:
    for entry in sorted(os.scandir(root / directory), key=lambda found: found.name):
        if entry.name == "__pycache__" or entry.name.startswith(".") or entry.name.endswith("~"):
            continue
        if entry.is_dir(follow_symlinks=False):
            yield from _walk(root, f"{directory}/{entry.name}")
        elif entry.is_symlink() or entry.is_file():
            yield f"{directory}/{entry.name}"


def files(root: Path, directories: tuple[str, ...] = BUILD_DIRECTORIES) -> list[str]:
    """The source files, relative to `root`, which is ROOT or a copy of it.

    They are plain strings, since a preview reads them several times, and pathlib would take most of its time.
    """
    return [name for top in sorted(directories) if (root / top).is_dir() for name in _walk(root, top)]


def checksum(file: Path) -> bytes:
    # Docker copies a link as it is, whatever it points at on the workstation.
    if file.is_symlink():
        return b"link" + hashlib.sha256(bytes(file.readlink())).digest()
    return hashlib.sha256(file.read_bytes()).digest()


def digest_of(root: Path, names: list[str]) -> str:
    """Hashes names and contents only: modes and times differ between checkouts, so the build sets its own."""
    total = hashlib.sha256()
    for name in names:
        total.update(name.encode() + b"\0" + checksum(root / name))
    return total.hexdigest()


def digest(directories: tuple[str, ...] = BUILD_DIRECTORIES, root: Path | None = None) -> str:
    root = root or ROOT
    return digest_of(root, files(root, directories))
