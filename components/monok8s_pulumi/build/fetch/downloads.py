"""HTTP downloads, cached by their SHA-256."""

import hashlib
import logging
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager
from pathlib import Path
from typing import TypeVar

from monok8s.base import files, http, retry
from monok8s.base.errors import Failure
from monok8s_pulumi.workstation import cache

log = logging.getLogger(__name__)
T = TypeVar("T")
DIGEST = r"\Asha256:[0-9a-f]{64}\Z"
MAX_DOCUMENT = 4 << 20
MAX_FILE = 2 << 30
_RETRY = "check the network, the proxy variables and image.mirror, and run `pulumi up` again"
# Seconds before each further try, and the most that a server may ask for instead.
_PAUSES = (1, 2, 5, 15)
_LONGEST_PAUSE = 120

Download = AbstractContextManager[Iterator[bytes]]


def get(url: str, limit: int, headers: Mapping[str, str] = {}, token: str = "") -> Download:
    return http.get(url, limit, headers, token, _RETRY)


def whole(download: Download) -> bytes:
    with download as chunks:
        return b"".join(chunks)


def retried(action: Callable[[], T]) -> T:
    """Tries again after a broken connection, a silent name server or a busy server. Any other failure is final."""
    pauses = iter(_PAUSES)

    def pause(failure: Failure, _: float) -> float:
        if isinstance(failure, http.Refused) and not failure.is_busy:
            raise failure
        seconds = next(pauses)
        asked = failure.headers.get("Retry-After", "").strip() if isinstance(failure, http.Refused) else ""
        if re.fullmatch("[0-9]{1,9}", asked):
            seconds = max(seconds, min(int(asked), _LONGEST_PAUSE))
        log.info("%s; trying again in %d s", str(failure).partition("; ")[0], seconds)
        return seconds

    return retry.retry(action, (http.Interrupted, http.Refused), tries=len(_PAUSES) + 1, pause=pause)


def digest_of(content: bytes) -> str:
    return f"sha256:{hashlib.sha256(content).hexdigest()}"


def _place(digest: str) -> Path:
    assert re.match(DIGEST, digest)
    return cache.directory() / "downloads" / digest.replace(":", "/")


def cached(digest: str) -> Path | None:
    """A damaged copy counts as none."""
    if not (file := _place(digest)).is_file():
        return None
    with file.open("rb") as stream:
        return file if hashlib.file_digest(stream, "sha256").hexdigest() == file.name else None


def keep(content: bytes) -> str:
    files.write(_place(digest := digest_of(content)), content)
    return digest


def _verified(chunks: Iterator[bytes], digest: str, what: str, setting: str) -> Iterator[bytes]:
    total = hashlib.sha256()
    for chunk in chunks:
        total.update(chunk)
        yield chunk
    if (actual := f"sha256:{total.hexdigest()}") != digest:
        raise Failure(
            f"{what} should have the checksum {digest}, but the download has {actual}; "
            f"run `pulumi up` again, and if it stays so, repair or change {setting}"
        )


def fetch(digest: str, what: str, download: Callable[[], Download], setting: str = "image.mirror") -> Path:
    """The file in the cache. Nothing gets there that does not match its digest."""
    if file := cached(digest):
        return file

    def store() -> None:
        with download() as chunks:
            files.write_chunks(_place(digest), _verified(chunks, digest, what, setting))

    retried(store)
    return _place(digest)
