"""Reads and writes the offline archive of `monok8s bundle export`.

It holds a line with the index's checksum, the index on one line, then each file's bytes. So a checksum covers every
byte, and it has no path that a reader could follow.
"""

import hashlib
import os
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import IO, Annotated, Literal

from msgspec import Meta

from monok8s.base import documents, files, streams
from monok8s.base.documents import Document, Record
from monok8s.base.errors import Failure, Unreachable
from monok8s_pulumi.build.fetch.lockfile import PackageSet, SetKey

MAGIC = b"monok8s-bundle sha256:"
MAX_INDEX = 1 << 20
_FIRST_LINE = re.compile(re.escape(MAGIC) + rb"([0-9a-f]{64})\n")
_COPY_AGAIN = "copy it again, as a binary file, or export it anew"

Kind = Literal["release", "media", "image"]
_Word = Annotated[str, Meta(pattern=r"\A[!-~]{1,200}\Z")]


class File(Record, frozen=True, kw_only=True):
    name: Annotated[str, Meta(pattern=r"\A[a-z0-9][a-z0-9.-]{0,63}\Z")]
    size: Annotated[int, Meta(ge=0)]
    sha256: str


class Part(Record, frozen=True, kw_only=True):
    kind: Kind
    # A release's id, or the tag of the build that it came from.
    name: _Word
    # For an image, the architecture of the workstation that runs it.
    board: _Word
    files: Annotated[tuple[File, ...], Meta(min_length=1, max_length=16)]

    @property
    def key(self) -> tuple[Kind, str, str]:
        return self.kind, self.name, self.board

    @property
    def size(self) -> int:
        return sum(file.size for file in self.files)


class Index(Document, frozen=True, kw_only=True):
    release: _Word
    # As in `release.json`, to tell what differs from another configuration.
    inputs: dict[Annotated[str, Meta(pattern=r"\A[ -~]{1,200}\Z")], _Word]
    parts: tuple[Part, ...]
    # The pins that the ids rest on, as in the lock file.
    debian: dict[SetKey, PackageSet] = {}


def _chunks(file: Path) -> Iterator[bytes]:
    with file.open("rb") as stream:
        yield from iter(lambda: stream.read(streams.CHUNK), b"")


def _checked(file: File, chunks: Iterator[bytes], otherwise: str) -> Iterator[bytes]:
    """Passes the chunks on, and raises after the last if their checksum is wrong, before the file is completed."""
    seen = hashlib.sha256()
    for chunk in chunks:
        seen.update(chunk)
        yield chunk
    if seen.hexdigest() != file.sha256:
        raise Failure(otherwise)


def describe(file: Path) -> File:
    with file.open("rb") as stream:
        sha256 = hashlib.file_digest(stream, "sha256").hexdigest()
    return File(name=file.name, size=file.stat().st_size, sha256=sha256)


def require_place(path: Path) -> None:
    """Checks, before a long build, that `path` can be written. Only an earlier archive may be replaced."""
    if not path.parent.is_dir() or not os.access(path.parent, os.W_OK | os.X_OK):
        raise Failure(f"{path.parent} is not a directory that you may write in; name another place")
    if path.exists() and not (path.is_file() and next(_chunks(path), MAGIC).startswith(MAGIC)):
        raise Failure(f"{path} exists, and is not an earlier export; name a new file")


def write(path: Path, index: Index, directories: Sequence[Path]) -> None:
    """Writes the archive atomically. `directories` holds each part's files."""
    line = documents.encode(index) + b"\n"
    contents = (
        _checked(
            file, _chunks(directory / file.name), f"the cached {file.name} is damaged; delete {directory} and try again"
        )
        for part, directory in zip(index.parts, directories, strict=True)
        for file in part.files
    )
    head = [MAGIC + hashlib.sha256(line).hexdigest().encode() + b"\n", line]
    try:
        files.write_chunks(path, chain(head, chain.from_iterable(contents)))
    except OSError as error:
        size = sum(part.size for part in index.parts) >> 20
        raise Failure(f"{path} cannot be written ({error.strerror}); name a place for a file of {size} MiB") from None


@dataclass(frozen=True)
class Opened:
    path: Path
    index: Index
    # The index's checksum, which stands for the whole file.
    fingerprint: str
    stream: IO[bytes]
    offsets: tuple[int, ...]

    def contents(self, part: Part) -> Iterator[tuple[File, Iterator[bytes]]]:
        offset = self.offsets[self.index.parts.index(part)]
        for file in part.files:
            damage = f"{self.path} is damaged in {file.name} of {part.name}; {_COPY_AGAIN}"
            yield file, _checked(file, self._read(offset, file.size), damage)
            offset += file.size

    def _read(self, offset: int, size: int) -> Iterator[bytes]:
        try:
            self.stream.seek(offset)
            yield from streams.take(self.stream, size)
        except (OSError, Unreachable) as error:
            raise Failure(f"{self.path} cannot be read to its end ({error}); {_COPY_AGAIN}") from None

    def verify(self) -> None:
        for part in self.index.parts:
            for _, chunks in self.contents(part):
                for _ in chunks:
                    pass


def _read_index(path: Path, stream: IO[bytes]) -> Opened:
    first, size = stream.readline(128), os.fstat(stream.fileno()).st_size
    if not first.startswith(MAGIC):
        raise Failure(f"{path} is not an offline archive; name a file as `monok8s bundle export` wrote it")
    line, stated = stream.readline(MAX_INDEX), _FIRST_LINE.fullmatch(first)
    if not stated or stated[1].decode() != hashlib.sha256(line).hexdigest():
        raise Failure(f"{path} is damaged or cut off in its index; {_COPY_AGAIN}")
    index = documents.decode(line, Index, str(path))
    if len({part.key for part in index.parts}) != len(index.parts):
        raise Failure(f"{path} lists a part twice; export it anew")
    offsets = [stream.tell()]
    for part in index.parts:
        offsets.append(offsets[-1] + part.size)
    if size != offsets[-1]:
        fault = "is cut off" if size < offsets[-1] else "is too long"
        raise Failure(f"{path} {fault}: it has {size} bytes, and its index says {offsets[-1]}; {_COPY_AGAIN}")
    return Opened(path, index, stated[1].decode(), stream, tuple(offsets))


@contextmanager
def opened(path: Path) -> Iterator[Opened]:
    """Opens an archive and checks its index and length. The contents are checked as they are read."""
    try:
        # Opening a pipe would wait for its writer.
        if not path.is_file():
            raise Failure(f"there is no file {path}; name one that `monok8s bundle export` wrote")
        stream = path.open("rb")
    except OSError as error:
        raise Failure(f"{path} cannot be read ({error.strerror}); correct its name or its permissions") from None
    with stream:
        yield _read_index(path, stream)
