"""HTTP downloads, cached by their SHA-256."""

import hashlib
import http.client
import logging
import re
import ssl
import time
import urllib.error
import urllib.request
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from email.message import Message
from ipaddress import ip_address
from pathlib import Path
from typing import Any, TypeVar, cast
from urllib.parse import urlsplit

from monok8s.base import files
from monok8s.base.errors import Failure
from monok8s_pulumi.workstation import cache

log = logging.getLogger(__name__)
T = TypeVar("T")
DIGEST = r"\Asha256:[0-9a-f]{64}\Z"
MAX_DOCUMENT = 4 << 20
MAX_FILE = 2 << 30
_SILENCE = 60
_CHUNK = 1 << 20
_RETRY = "check the network, the proxy variables and image.mirror, and run `pulumi up` again"
# Seconds before each further try, and the most that a server may ask for instead.
_PAUSES = (1, 2, 5, 15)
_LONGEST_PAUSE = 120
_BUSY = (408, 429, 500, 502, 503, 504)
_BROKEN = (ConnectionResetError, ConnectionAbortedError, BrokenPipeError, ssl.SSLEOFError, http.client.IncompleteRead)

Download = AbstractContextManager[Iterator[bytes]]


class Interrupted(Failure):
    """A download that may well work the next time."""


class Refused(Failure):
    """An answer with an error status."""

    def __init__(self, url: str, status: int, headers: Message) -> None:
        super().__init__(f"{_shown(url)} answered with HTTP {status}; {_RETRY}")
        self.url, self.status, self.headers = url, status, headers


def _shown(url: str) -> str:
    """The query of a redirect may hold a signature."""
    return url.partition("?")[0]


def _is_loopback(host: str) -> bool:
    try:
        return ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def require_as_safe(origin: str, url: str) -> None:
    """For an address that a server names. Checksums and tags have only TLS to vouch for them."""
    if not url.lower().startswith(("https://", f"{urlsplit(origin).scheme}://")):
        raise Failure(f"{_shown(origin)} leads to {_shown(url)!r}, which is not https; correct the mirror")


class _Redirects(urllib.request.HTTPRedirectHandler):
    def redirect_request(self, request: urllib.request.Request, *rest: Any) -> urllib.request.Request | None:
        require_as_safe(request.full_url, rest[-1])
        return super().redirect_request(request, *rest)


class _Proxies(urllib.request.ProxyHandler):
    def proxy_open(self, request: urllib.request.Request, *rest: Any) -> Any:
        # A proxy's loopback is not the workstation's.
        return None if _is_loopback(urlsplit(request.full_url).hostname or "") else super().proxy_open(request, *rest)


@contextmanager
def _explained(url: str) -> Iterator[None]:
    try:
        yield
    except urllib.error.HTTPError as error:
        error.close()
        raise Refused(error.url, error.code, error.headers) from None
    except (OSError, ValueError, http.client.HTTPException) as error:
        cause = error.reason if isinstance(error, urllib.error.URLError) else error
        # A server that falls silent is tried again. One that was never reached comes as a URLError, and is not.
        kind = Interrupted if isinstance(cause, _BROKEN) or isinstance(error, TimeoutError) else Failure
        raise kind(f"{_shown(url)} cannot be fetched ({cause}); {_RETRY}") from None


def _chunks(url: str, response: http.client.HTTPResponse, limit: int) -> Iterator[bytes]:
    size = 0
    while size + (response.length or 0) <= limit:
        with _explained(url):
            chunk = response.read(_CHUNK)
        if not chunk:
            if response.length:
                raise Interrupted(f"the download of {_shown(url)} was cut after {size} bytes; {_RETRY}")
            return
        size += len(chunk)
        yield chunk
    raise Failure(f"{_shown(url)} is larger than the {limit} bytes that it may be; check image.mirror")


@contextmanager
def get(url: str, limit: int, headers: Mapping[str, str] = {}, token: str = "") -> Iterator[Iterator[bytes]]:
    with _explained(url):
        request = urllib.request.Request(url, headers={"User-Agent": "monok8s", **headers})
        if token:
            # Registries redirect to storage hosts, which must not see it.
            request.add_unredirected_header("Authorization", f"Bearer {token}")
        response = urllib.request.build_opener(_Proxies, _Redirects).open(request, timeout=_SILENCE)
    with response:
        yield _chunks(url, cast(http.client.HTTPResponse, response), limit)


def whole(download: Download) -> bytes:
    with download as chunks:
        return b"".join(chunks)


def retried(action: Callable[[], T]) -> T:
    """Tries again after a broken connection or a busy server. Any other failure is final."""
    for pause in _PAUSES:
        try:
            return action()
        except Interrupted as failure:
            cause, asked = str(failure), ""
        except Refused as refusal:
            if refusal.status not in _BUSY:
                raise
            cause, asked = str(refusal), refusal.headers.get("Retry-After", "").strip()
        seconds = max(pause, min(int(asked), _LONGEST_PAUSE)) if re.fullmatch("[0-9]{1,9}", asked) else pause
        log.info("%s; trying again in %d s", cause.partition("; ")[0], seconds)
        time.sleep(seconds)
    return action()


def digest_of(content: bytes) -> str:
    return f"sha256:{hashlib.sha256(content).hexdigest()}"


def _place(digest: str) -> Path:
    assert re.match(DIGEST, digest)
    return cache.folder() / "downloads" / digest.replace(":", "/")


def cached(digest: str) -> Path | None:
    """A damaged copy counts as none."""
    if not (file := _place(digest)).is_file():
        return None
    with file.open("rb") as stream:
        return file if hashlib.file_digest(stream, "sha256").hexdigest() == file.name else None


def keep(content: bytes) -> str:
    files.write(_place(digest := digest_of(content)), content)
    return digest


def _verified(chunks: Iterator[bytes], digest: str, what: str) -> Iterator[bytes]:
    total = hashlib.sha256()
    for chunk in chunks:
        total.update(chunk)
        yield chunk
    if (actual := f"sha256:{total.hexdigest()}") != digest:
        raise Failure(
            f"{what} should have the checksum {digest}, but the download has {actual}; "
            "run `pulumi up` again, and if it stays so, repair or change image.mirror"
        )


def fetch(digest: str, what: str, download: Callable[[], Download]) -> Path:
    """The file in the cache. Nothing gets there that does not match its digest."""
    if file := cached(digest):
        return file

    def store() -> None:
        with download() as chunks:
            files.write_chunks(_place(digest), _verified(chunks, digest, what))

    retried(store)
    return _place(digest)
