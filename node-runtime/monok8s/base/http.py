"""HTTP clients: `ask` for one request to a daemon, `get` for the internet, the rest for a release repository."""

import http.client
import logging
import os
import socket
import ssl
import time
import urllib.error
import urllib.parse
import urllib.request
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing, contextmanager
from contextvars import ContextVar
from email.message import Message
from functools import cache
from ipaddress import ip_address
from pathlib import Path
from typing import Any, NamedTuple, cast

from monok8s.base import paths
from monok8s.base.errors import Failure, Unreachable
from monok8s.base.streams import CHUNK

log = logging.getLogger(__name__)
# Tells a release repository that the client has a certificate. It carries nothing of it.
CERTIFICATE_HEADER = "Monok8s-Has-Certificate"
MAX_DOCUMENT = 256 * 1024
STALL = 20
_INTERNET_STALL = 60
# How long a download may go without a new byte.
PATIENCE = 300
FAULTS = (OSError, http.client.HTTPException)
_BROKEN = (ConnectionResetError, ConnectionAbortedError, BrokenPipeError, ssl.SSLEOFError, http.client.IncompleteRead)


class NoAnswer(Failure):
    """No answer, or no whole one."""


class Interrupted(NoAnswer):
    """A download that broke off, or whose name server did not answer. It may well work the next time."""


class Refused(Failure):
    """An answer with an error status."""

    def __init__(self, error: urllib.error.HTTPError, fix: str) -> None:
        super().__init__(f"{_shown(error.url)} answered with HTTP {error.code} {error.reason}{fix}")
        # After a redirect, the URL is where it led.
        self.url, self.status, self.headers = error.url, error.code, error.headers
        self.is_busy = error.code >= 500 or error.code in (408, 429)


class Answer(NamedTuple):
    status: int
    headers: Message
    body: bytes


def _shown(url: str) -> str:
    """The URL without its query, which after a redirect may hold a signature."""
    return url.partition("?")[0]


@cache
def _tls() -> ssl.SSLContext:
    return ssl.create_default_context()


def unverified() -> ssl.SSLContext:
    """TLS to a server whose certificate nothing can vouch for. Send it no secret."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    return context


def trusting(authority: str) -> ssl.SSLContext:
    """TLS that trusts one CA as kubectl does: also if it is no root, or too old for the default context's rules."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
    context.load_verify_locations(cadata=authority)
    return context


def ask(
    host: str,
    port: int | None,
    path: str,
    *,
    timeout: float,
    tls: ssl.SSLContext | None = None,
    headers: Mapping[str, str] = {},
    post: bytes | None = None,
    limit: int | None = 0,
) -> Answer:
    """Makes one request, with no proxy or redirect, and reads `limit` bytes of any answer. Raises FAULTS."""
    connection = (
        http.client.HTTPSConnection(host, port, timeout=timeout, context=tls)
        if tls
        else http.client.HTTPConnection(host, port, timeout)
    )
    with closing(connection):
        connection.request("GET" if post is None else "POST", path, post, dict(headers))
        with connection.getresponse() as response:
            return Answer(response.status, response.headers, response.read(limit))


def client_context(certificate_and_key: Path | str, password: bytes = b"") -> ssl.SSLContext:
    """The server is not verified: releases are signed, and TLS gives it nothing with which to pose as the client."""
    context = unverified()
    context.minimum_version = ssl.TLSVersion.TLSv1_3
    context.load_cert_chain(certificate_and_key, password=password)
    return context


_presented: ContextVar[ssl.SSLContext | None] = ContextVar("presented", default=None)


@contextmanager
def presenting(context: ssl.SSLContext) -> Iterator[None]:
    """Shows a release repository this certificate, in place of the kubelet's."""
    before = _presented.set(context)
    try:
        yield
    finally:
        _presented.reset(before)


class _Https(urllib.request.HTTPSHandler):
    """From Python 3.12 on, its base loads every CA when it is made, which plain HTTP need not pay for."""

    def __init__(self, context: Callable[[], ssl.SSLContext]) -> None:
        urllib.request.AbstractHTTPHandler.__init__(self)
        self._get_context = context

    def https_open(self, req: urllib.request.Request) -> http.client.HTTPResponse:
        return self.do_open(http.client.HTTPSConnection, req, context=self._get_context())


# A release repository is on the cluster's own network, where a workstation's proxy cannot reach.
_OPENER = urllib.request.build_opener(urllib.request.ProxyHandler({}), _Https(_tls))
_WITH_CERTIFICATE = _Https(lambda: _presented.get() or client_context(paths.KUBELET_CLIENT))
_CERTIFIED_OPENER = urllib.request.build_opener(urllib.request.ProxyHandler({}), _WITH_CERTIFICATE)


def _request(url: str, headers: dict[str, str]) -> http.client.HTTPResponse:
    """Asks again over TLS, on the same port, if a release repository wants to see the certificate."""
    has_certificate = _presented.get() is not None or os.access(paths.KUBELET_CLIENT, os.R_OK)
    offer = {CERTIFICATE_HEADER: "yes"} if has_certificate else {}
    try:
        response = _OPENER.open(urllib.request.Request(url, headers=headers | offer), timeout=STALL)
    except urllib.error.HTTPError as error:
        # After a redirect, this is where it led.
        asked = urllib.parse.urlsplit(error.url)
        if not (offer and error.code == http.HTTPStatus.UPGRADE_REQUIRED and asked.scheme == "http"):
            raise
        error.close()
        secure = asked._replace(scheme="https", netloc=asked.netloc if asked.port else f"{asked.netloc}:80")
        response = _CERTIFIED_OPENER.open(urllib.request.Request(secure.geturl(), headers=headers), timeout=STALL)
    return cast("http.client.HTTPResponse", response)


@contextmanager
def _explained(url: str, fix: str = "") -> Iterator[None]:
    try:
        yield
    except urllib.error.HTTPError as error:
        error.close()
        raise Refused(error, fix) from None
    except FAULTS as error:
        cause = error.reason if isinstance(error, urllib.error.URLError) else error
        lookup_may_work = isinstance(cause, socket.gaierror) and cause.errno == socket.EAI_AGAIN
        # A server that was never reached comes as a URLError. One that fell silent does not.
        broke_off = isinstance(cause, _BROKEN) or isinstance(error, TimeoutError)
        kind = Interrupted if broke_off or lookup_may_work else NoAnswer
        raise kind(f"{_shown(url)} does not answer: {cause}{fix}") from None
    except ValueError as error:
        raise Failure(f"{_shown(url)!r} is not a URL: {error}{fix}") from None


def _chunks(url: str, response: http.client.HTTPResponse, limit: int, fix: str = "") -> Iterator[bytes]:
    size = 0
    while size + (response.length or 0) <= limit:
        with _explained(url, fix):
            chunk = response.read1(CHUNK)
        if not chunk:
            if response.length:
                raise Interrupted(f"the download of {_shown(url)} was cut after {size} bytes{fix}")
            return
        size += len(chunk)
        yield chunk
    raise Failure(f"{_shown(url)} is larger than the {limit} bytes that it may be{fix}")


@contextmanager
def _opened(url: str, wanted: str = "") -> Iterator[http.client.HTTPResponse]:
    """Raises Unreachable for whatever may pass, as when the release repository's node reboots."""
    if not url.startswith(("http://", "https://")):
        raise Failure(f"{url!r} is not an http:// or https:// URL")
    try:
        with _explained(url):
            response = _request(url, {"Range": f"bytes={wanted}"} if wanted else {})
        with response:
            yield response
    except (NoAnswer, Refused) as failure:
        if isinstance(failure, Refused) and not failure.is_busy:
            raise
        raise Unreachable(str(failure)) from None


def fetch(url: str) -> bytes:
    """Downloads a small document, in one try."""
    with _opened(url) as response:
        document, deadline = b"", time.monotonic() + STALL
        for chunk in _chunks(url, response, MAX_DOCUMENT):
            document += chunk
            if time.monotonic() > deadline:
                raise Unreachable(f"{url} has not arrived in {STALL} s")
    return document


def download(url: str, size: int, start: int = 0) -> Iterator[bytes]:
    return _resumed(url, start, size, whole=True)


def part(url: str, span: tuple[int, int]) -> Iterator[bytes]:
    return _resumed(url, *span, whole=False)


def _resumed(url: str, done: int, size: int, *, whole: bool) -> Iterator[bytes]:
    """Goes on from where it was when the connection drops or stalls."""
    last_progress = time.monotonic()
    while done < size:
        try:
            with _opened(url, f"{done}-" * bool(done) if whole else f"{done}-{size - 1}") as response:
                # A server may ignore Range and start from the top.
                position = done if response.status == http.HTTPStatus.PARTIAL_CONTENT else 0
                if position < done and not whole:
                    raise Failure(f"{url} is on a server that sends no parts of files")
                end = size if response.length is None else position + response.length
                if end < size or (whole and end > size):
                    raise Failure(f"{url} is cut off or changed: it does not have the {size} bytes of its manifest")
                while chunk := response.read1(min(CHUNK, size - position)):
                    position += len(chunk)
                    if position > done:
                        yield chunk[done - position :]
                        done, last_progress = position, time.monotonic()
            if done < size:
                raise Unreachable("the connection was closed")
        except (Unreachable, *FAULTS) as error:
            if time.monotonic() - last_progress > PATIENCE:
                raise Unreachable(f"{url} has sent nothing for {PATIENCE} s: {error}") from None
            log.info("resuming %s at byte %d: %s", url, done, error)
            time.sleep(1)


def _is_loopback(host: str) -> bool:
    try:
        return ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def require_as_safe(origin: str, url: str) -> None:
    """Refuses plain HTTP where an HTTPS server names it. Checksums and tags have only TLS to vouch for them."""
    if not url.lower().startswith(("https://", f"{urllib.parse.urlsplit(origin).scheme}://")):
        raise Failure(f"{_shown(origin)} leads to {_shown(url)!r}, which is not https; correct the mirror")


class _Redirects(urllib.request.HTTPRedirectHandler):
    def redirect_request(self, request: urllib.request.Request, *rest: Any) -> urllib.request.Request | None:
        require_as_safe(request.full_url, rest[-1])
        return super().redirect_request(request, *rest)


class _Proxies(urllib.request.ProxyHandler):
    def proxy_open(self, request: urllib.request.Request, *rest: Any) -> Any:
        # A proxy's loopback is not the workstation's.
        return (
            None
            if _is_loopback(urllib.parse.urlsplit(request.full_url).hostname or "")
            else super().proxy_open(request, *rest)
        )


@contextmanager
def get(
    url: str, limit: int, headers: Mapping[str, str], token: str, fix: str, proxy: str = ""
) -> Iterator[Iterator[bytes]]:
    """Downloads in one try, through the workstation's proxy or the given one. `fix` ends the message of a failure."""
    with _explained(url, fix := f"; {fix}"):
        request = urllib.request.Request(url, headers={"User-Agent": "monok8s", **headers})
        if token:
            # Registries redirect to storage hosts, which must not see it.
            request.add_unredirected_header("Authorization", f"Bearer {token}")
        proxies = _Proxies({"http": proxy} if proxy else None)
        response = urllib.request.build_opener(proxies, _Redirects).open(request, timeout=_INTERNET_STALL)
    with response:
        yield _chunks(url, response, limit, fix)
