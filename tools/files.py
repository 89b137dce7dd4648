"""Atomic file changes and locks. They run before the virtualenv exists, so monok8s.base is not available."""

import fcntl
import os
import shlex
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from tools import places
from tools.console import say


@contextmanager
def _replacing(path: Path) -> Iterator[Path]:
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{path.name}.{os.getpid()}")
    draft.unlink(missing_ok=True)
    try:
        yield draft
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def holds(path: Path, text: str) -> bool:
    return path.is_file() and path.stat().st_size == len(text.encode()) and path.read_bytes() == text.encode()


def write(path: Path, text: str, mode: int = 0o644) -> None:
    if holds(path, text):
        return
    with _replacing(path) as draft, os.fdopen(os.open(draft, os.O_WRONLY | os.O_CREAT, mode), "wb") as file:
        file.write(text.encode())
        file.flush()
        os.fsync(file.fileno())


def link(path: Path, target: Path) -> None:
    if path.is_symlink() and path.readlink() == target:
        return
    with _replacing(path) as draft:
        draft.symlink_to(target)


def write_launcher(path: Path, python: Path, module: str, *arguments: str) -> None:
    """Writes a script that calls `module.main()` from any directory, and passes no PYTHONPATH to its children."""
    code = f"import sys; sys.path.insert(0, {str(places.ROOT)!r}); from {module} import main; main()"
    write(path, f'#!/bin/sh\nexec {shlex.join([str(python), "-I", "-c", code, *arguments])} "$@"\n', 0o755)


@contextmanager
def locked(directory: Path, name: str) -> Iterator[None]:
    """Keeps other set-ups out of one step. The kernel frees the lock however its holder ends."""
    directory.mkdir(parents=True, exist_ok=True)
    with (directory / f".{name}.lock").open("w") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            say(f"Waiting for another set-up to finish with {name}")
            fcntl.flock(file, fcntl.LOCK_EX)
        yield
