"""Finds and hashes the source that releases are built from."""

import hashlib
import json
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


def _is_source(root: Path, path: Path) -> bool:
    ignored = any(part == "__pycache__" or part.startswith(".") or part.endswith("~") for part in path.parts)
    return not ignored and ((root / path).is_symlink() or (root / path).is_file())


def files(root: Path, directories: tuple[str, ...] = BUILD_DIRECTORIES) -> list[Path]:
    """The source files, relative to `root`, which is ROOT or a copy of it."""
    paths = (path.relative_to(root) for directory in directories for path in (root / directory).rglob("*"))
    return sorted(path for path in paths if _is_source(root, path))


def checksum(file: Path) -> bytes:
    # Docker copies a link as it is, whatever it points at on the workstation.
    if file.is_symlink():
        return b"link" + hashlib.sha256(bytes(file.readlink())).digest()
    return hashlib.sha256(file.read_bytes()).digest()


def digest(directories: tuple[str, ...] = BUILD_DIRECTORIES, root: Path | None = None) -> str:
    """Hashes names and contents only: modes and times differ between checkouts, so the build sets its own."""
    root, total = root or ROOT, hashlib.sha256()
    for path in files(root, directories):
        total.update(path.as_posix().encode() + b"\0" + checksum(root / path))
    return total.hexdigest()
