"""Fetches a whole compressed image onto the data partition, so that a later try goes on where this one ended."""

import hashlib
import os
import shutil
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from monok8s.base import http, paths, streams
from monok8s.base.errors import Failure, Unreachable
from monok8s.release.rules.manifest import SlotImage
from monok8s.upgrade.host.pacing import Pace

# Wraps a stream of the given size, to report its progress with that verb.
Progress = Callable[[Iterable[bytes], int, str], Iterable[bytes]]


def discard(but: Iterable[SlotImage] = ()) -> None:
    kept = {image.file_sha256 for image in but}
    if not any((paths.DOWNLOADS / name).exists() for name in kept):
        shutil.rmtree(paths.DOWNLOADS, ignore_errors=True)


def _append(file: Path, chunks: Iterable[bytes], pace: Pace) -> None:
    with file.open("ab") as stream:
        unsynced = 0
        for chunk in chunks:
            if (unsynced := unsynced + stream.write(chunk)) >= min(pace.write_rate.piece, streams.CHUNK):
                with pace.using_the_disk():
                    stream.flush()
                    os.fdatasync(stream)
                unsynced = 0


def _read(file: Path) -> Iterator[bytes]:
    with file.open("rb") as stream:
        yield from streams.take(stream, file.stat().st_size)


def _complete(file: Path, image: SlotImage, url: str, pace: Pace, progress: Progress) -> None:
    held = file.stat().st_size if file.exists() else 0
    _append(file, progress(http.download(url, image.file_size, held), image.file_size - held, "fetched"), pace)
    with file.open("rb") as stream:
        if hashlib.file_digest(stream, "sha256").hexdigest() == image.file_sha256:
            return
    if not held:
        raise image.mismatch()
    # The fault may lie in what an earlier try left.
    file.unlink()
    _complete(file, image, url, pace, progress)


@contextmanager
def whole(image: SlotImage, url: str, pace: Pace, progress: Progress) -> Iterator[Iterable[bytes]]:
    """Gives the checked file's content. The file outlasts only a fault after which the stage is tried again."""
    paths.DOWNLOADS.mkdir(mode=0o700, parents=True, exist_ok=True)
    file = paths.DOWNLOADS / image.file_sha256
    try:
        _complete(file, image, url, pace, progress)
        yield progress(_read(file), image.file_size, "unpacked")
    except Unreachable:
        raise
    except (Failure, OSError):
        file.unlink(missing_ok=True)
        raise
    file.unlink()
