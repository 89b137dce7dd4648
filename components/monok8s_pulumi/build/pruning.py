"""Frees the disk space that builds have used. All of it is fetched or built again when needed."""

import shutil

from monok8s.base.process import CommandFailure
from monok8s_pulumi.build import docker
from monok8s_pulumi.workstation import cache

_CACHED = ("downloads", "upstream", "releases")
# The second is what 3631a2f named its images.
_OURS = (f"{docker.LOCAL}/", "monok8s/")


def images() -> tuple[list[str], list[str]]:
    """Removes our Docker images. Returns those removed, and those that a container still uses."""
    listed = docker.call("images", "--format={{.Repository}}:{{.Tag}}").split()
    removed, kept = [], []
    for image in sorted({name for name in listed if name.startswith(_OURS) and not name.endswith(":<none>")}):
        try:
            docker.call("rmi", image)
            removed.append(image)
        except CommandFailure:
            kept.append(image)
    return removed, kept


def packages() -> int:
    """Deletes the cached downloads and releases, and returns the bytes freed."""
    directories = [directory for name in _CACHED if (directory := cache.directory() / name).exists()]
    size = sum(file.lstat().st_size for directory in directories for file in directory.rglob("*") if not file.is_dir())
    for directory in directories:
        shutil.rmtree(directory)
    return size
