"""The paths of the workstation's cache. All of it can be made again from the state and the source."""

import os
import re
import shutil
from collections.abc import Callable
from pathlib import Path

from monok8s.base import files
from monok8s_pulumi.workstation import project

_CHECKOUTS_PROJECT = "monok8s"
_KEYS_FILE_STACK = re.compile("keys-[0-9a-f]{8}")


def directory() -> Path:
    default = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "monok8s")
    return Path(os.environ.get("MONOK8S_CACHE") or default)


def kubeconfig(stack: str) -> Path:
    """The path of a stack's kubeconfig. Stack names repeat, so each project but the checkout's has a subdirectory."""
    file = None if _KEYS_FILE_STACK.fullmatch(stack) else project.file()
    name = project.name(file) if file else _CHECKOUTS_PROJECT
    return directory() / "kubeconfigs" / ("" if name == _CHECKOUTS_PROJECT else name) / f"{stack}.yaml"


def lock(name: str) -> Path:
    return directory() / "locks" / name


def release(release_id: str, board: str) -> Path:
    return directory() / "releases" / f"{release_id}-{board}"


def of_build(tag: str, board: str) -> Path:
    """The directory for a build's exported files: a board's blank media, or an image for `docker load`."""
    return directory() / "releases" / f"{tag.replace('/', '-').replace(':', '-')}.{board}"


def made(entry: Path, fill: Callable[[Path], object]) -> Path:
    """Returns the entry, which `fill` creates if it is missing. It is renamed into place only when complete."""
    with files.locked(lock(entry.name)):
        if not entry.exists():
            partial = entry.with_name(f"{entry.name}.partial")
            shutil.rmtree(partial, ignore_errors=True)
            entry.parent.mkdir(parents=True, exist_ok=True)
            try:
                fill(partial)
                partial.rename(entry)
            finally:
                shutil.rmtree(partial, ignore_errors=True)
    return entry
