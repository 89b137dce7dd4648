"""Provides the build context of `docker.Image`. Its path and file modes go into the state, so both must be portable."""

import hashlib
import os
import shutil
from pathlib import Path

from monok8s.base import files
from monok8s_pulumi.workstation import sources

# In the working directory, which for the program and its plugins is the project's directory.
COPY = Path(".monok8s/context")
_IGNORE = ".dockerignore"


def _is_current() -> bool:
    same_rules = (COPY / _IGNORE).is_file() and (COPY / _IGNORE).read_bytes() == (sources.ROOT / _IGNORE).read_bytes()
    return same_rules and sources.digest(root=COPY) == sources.digest()


def _copy() -> None:
    if COPY.exists():
        shutil.rmtree(COPY)
    # .dockerignore comes last, so an interrupted copy never counts as current.
    for name in (*sources.files(sources.ROOT), _IGNORE):
        original, copy = sources.ROOT / name, COPY / name
        copy.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(original, copy, follow_symlinks=False)
        if not copy.is_symlink():
            copy.chmod(0o755 if original.stat().st_mode & 0o100 else 0o644)


def for_pulumi() -> str:
    """The context's path: the checkout for a project inside it, and a copy of the source for any other."""
    if Path.cwd().is_relative_to(sources.ROOT):
        return os.path.relpath(sources.ROOT)
    with files.locked(COPY.parent / "lock"):
        files.write(COPY.parent / ".gitignore", "*\n")
        if not _is_current():
            _copy()
    return str(COPY)


def digest(context: str) -> str:
    """A digest that changes whenever the plugin's own does, and so covers file modes too."""
    root = Path(context)
    names = sources.files(root)
    modes = [(root / name).lstat().st_mode for name in names]
    return hashlib.sha256(f"{sources.digest_of(root, names)} {modes}".encode()).hexdigest()[:16]
