"""Files that survive a power cut whole, and locks."""

import fcntl
import hashlib
import os
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TypeVar

from monok8s.base import documents, paths

T = TypeVar("T")


def sync_directory(directory: Path) -> None:
    descriptor = os.open(directory, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def head(path: Path, limit: int) -> bytes:
    """Reads up to one byte more than `limit`, so that a larger file can be refused unread."""
    with path.open("rb") as stream:
        return stream.read(limit + 1)


def write_chunks(path: Path, chunks: Iterable[bytes], mode: int = 0o644) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    # The kubelet and the runtime ignore names that start with a dot.
    descriptor, name = tempfile.mkstemp(dir=path.parent, prefix=".")
    try:
        with os.fdopen(descriptor, "wb") as scratch:
            scratch.writelines(chunks)
            scratch.flush()
            os.fchmod(descriptor, mode)
            os.fsync(descriptor)
        Path(name).replace(path)
    finally:
        Path(name).unlink(missing_ok=True)
    sync_directory(path.parent)


def copy_of(path: Path) -> Path:
    return Path(f"{paths.COPIES}/{path}")


def write_copy(path: Path, content: bytes) -> None:
    """Its first line is a checksum of the rest, so that a damaged copy never overrules an intact file."""
    write_chunks(copy_of(path), [hashlib.sha256(content).hexdigest().encode(), b"\n", content], 0o600)


def read_copy(path: Path) -> bytes:
    """Empty unless there is an intact one."""
    try:
        checksum, _, content = copy_of(path).read_bytes().partition(b"\n")
    except OSError:
        return b""
    return content if checksum == hashlib.sha256(content).hexdigest().encode() else b""


def write(path: Path, content: str | bytes, mode: int = 0o644) -> None:
    data = content.encode() if isinstance(content, str) else content
    if path.is_file() and path.read_bytes() == data and path.stat().st_mode & 0o7777 == mode:
        return
    if not os.access(copy_of(path), os.F_OK):
        write_chunks(path, [data], mode)
        return
    with locked(paths.COPIES_LOCK):
        # The copy first, so that a repair never takes the file back to an earlier state.
        write_copy(path, data)
        write_chunks(path, [data], mode)


def remove(path: Path) -> None:
    """Removes a file for good, if it is there."""
    if path.exists():
        path.unlink()
        sync_directory(path.parent)


def save(path: Path, document: documents.Document, mode: int = 0o644) -> None:
    write(path, documents.encode(document), mode)


def load(path: Path, kind: type[T]) -> T | None:
    try:
        return documents.decode(path.read_bytes(), kind, str(path))
    except FileNotFoundError:
        return None


@contextmanager
def locked(path: Path) -> Iterator[None]:
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("a") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield
