"""Reading files of a known size from a pipe or from a depot."""

import http.client
import logging
import os
import ssl
import time
import urllib.error
import urllib.parse
import urllib.request
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from pathlib import Path
from typing import cast

from monok8s.base import paths
from monok8s.base.errors import Failure, Unreachable
from monok8s.base.streams import CHUNK

log = logging.getLogger(__name__)
# Tells a release repository that the client has a certificate. It carries nothing of it.
CERTIFICATE_HEADER = "Monok8s-Has-Certificate"
MAX_DOCUMENT = 256 * 1024
STALL = 20
# How long a download may go without a new byte.
PATIENCE = 300
_FAULTS = (OSError, http.client.HTTPException)


@cache
def _tls() -> ssl.SSLContext:
    return ssl.create_default_context()


def client_context(certificate_and_key: Path | str) -> ssl.SSLContext:
    """The server is not verified: releases are signed, and TLS gives it nothing with which to pose as the client."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    context.minimum_version = ssl.TLSVersion.TLSv1_3
    context.load_cert_chain(certificate_and_key)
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


# A depot is on the cluster's own network, where a workstation's proxy cannot reach.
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


def _open(url: str, wanted: str = "") -> http.client.HTTPResponse:
    if not url.startswith(("http://", "https://")):
        raise Failure(f"{url!r} is not an http:// or https:// URL")
    try:
        return _request(url, {"Range": f"bytes={wanted}"} if wanted else {})
    except urllib.error.HTTPError as error:
        error.close()
        kind = Unreachable if error.code >= 500 or error.code in (408, 429) else Failure
        raise kind(f"{url} answers {error.code} {error.reason}") from None
    except ValueError as error:
        raise Failure(f"{url!r} is not a URL: {error}") from None


def fetch(url: str) -> bytes:
    """A small document, in one try."""
    try:
        with _open(url) as response:
            document, deadline = b"", time.monotonic() + STALL
            while chunk := response.read1(MAX_DOCUMENT):
                document += chunk
                if len(document) + (response.length or 0) > MAX_DOCUMENT:
                    raise Failure(f"{url} is larger than {MAX_DOCUMENT // 1024} KiB, so it is no catalog or manifest")
                if time.monotonic() > deadline:
                    raise Unreachable(f"{url} has not arrived in {STALL} s")
            if response.length:
                raise Unreachable(f"{url} ended early")
    except _FAULTS as error:
        raise Unreachable(f"{url} does not answer: {error}") from None
    return document


def download(url: str, size: int) -> Iterator[bytes]:
    return _resumed(url, 0, size, whole=True)


def part(url: str, span: tuple[int, int]) -> Iterator[bytes]:
    return _resumed(url, *span, whole=False)


def _resumed(url: str, done: int, size: int, *, whole: bool) -> Iterator[bytes]:
    """Goes on from where it was when the connection drops or stalls."""
    last_progress = time.monotonic()
    while done < size:
        try:
            with _open(url, f"{done}-" * bool(done) if whole else f"{done}-{size - 1}") as response:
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
        except (Unreachable, *_FAULTS) as error:
            if time.monotonic() - last_progress > PATIENCE:
                raise Unreachable(f"{url} has sent nothing for {PATIENCE} s: {error}") from None
            log.info("resuming %s at byte %d: %s", url, done, error)
            time.sleep(1)
