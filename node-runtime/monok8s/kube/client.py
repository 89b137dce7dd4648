"""HTTP to one API server.

This small client is our own because a library costs every node memory: lightkube adds 10 MiB to the agent.
"""

import select
import socket
import ssl
import time
import zlib
from collections import deque
from collections.abc import Iterator
from contextlib import closing, suppress
from http import HTTPStatus
from http.client import HTTPConnection, HTTPException, HTTPResponse, HTTPSConnection
from typing import Any, NamedTuple
from urllib.parse import urlsplit

from monok8s.kube.access import Access

FAULTS = (OSError, HTTPException, zlib.error)
_TIMEOUT = 5
# Admission webhooks may hold a write up. The API server itself gives up on one after 34 s.
_WRITE_TIMEOUT = 40
_IDLE_LIMIT = 30
# A server that has lost its power closes nothing. The kernel then ends the connection within 10 seconds.
_KEEPALIVE = {"TCP_KEEPIDLE": 3, "TCP_KEEPINTVL": 1, "TCP_KEEPCNT": 7, "TCP_USER_TIMEOUT": 10_000}
_GZIP = zlib.MAX_WBITS | 16


class Answer(NamedTuple):
    status: int
    body: bytes


class Stream:
    """The lines of an answer that goes on. One thread reads them, and any may end them."""

    def __init__(self, connection: HTTPConnection, end: socket.socket, response: HTTPResponse) -> None:
        self._connection, self._end, self._response = connection, end, response

    def __iter__(self) -> Iterator[bytes]:
        try:
            yield from self._response
        finally:
            self._response.close()
            self._connection.close()

    def end(self) -> None:
        # Under TLS, whose state belongs to the reader.
        with suppress(OSError):
            socket.socket.shutdown(self._end, socket.SHUT_RDWR)


def _has_ended(connection: HTTPConnection) -> bool:
    """A server sends nothing between two requests but its goodbye."""
    poll = select.poll()
    poll.register(connection.sock, select.POLLIN)
    return bool(poll.poll(0))


class Wire:
    """Keeps connections for the next request. Any thread may use it. Its methods raise FAULTS."""

    def __init__(self, access: Access) -> None:
        self._idle: deque[tuple[HTTPConnection, float]] = deque()
        self.access, self._url = access, urlsplit(access.server)
        self._host, self._port = self._url.hostname or "", self._url.port or (443 if access.tls else 80)
        self._accepted = False

    def _connect(self) -> HTTPConnection:
        proxy = urlsplit(self.access.proxy)
        host, port = (proxy.netloc, None) if proxy.netloc else (self._host, self._port)
        connection = (
            HTTPSConnection(host, port, timeout=_TIMEOUT, context=self.access.tls)
            if self.access.tls
            else HTTPConnection(host, port, timeout=_TIMEOUT)
        )
        if proxy.netloc:
            connection.set_tunnel(self._host, self._port)
        try:
            connection.connect()
            connection.sock.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
            for name, value in _KEEPALIVE.items():
                if hasattr(socket, name):
                    connection.sock.setsockopt(socket.IPPROTO_TCP, getattr(socket, name), value)
        except BaseException:
            connection.close()
            raise
        return connection

    def _kept(self) -> HTTPConnection | None:
        with suppress(IndexError):
            while True:
                connection, since = self._idle.pop()
                if time.monotonic() - since < _IDLE_LIMIT and not _has_ended(connection):
                    return connection
                connection.close()
        return None

    def close(self) -> None:
        # Without polling: the garbage collector may have closed a socket before it calls this.
        with suppress(IndexError):
            while True:
                self._idle.pop()[0].close()

    def server_names(self) -> set[str]:
        """The names and addresses in the server's certificate."""
        with closing(self._connect()) as connection:
            certificate: Any = connection.sock.getpeercert() if isinstance(connection.sock, ssl.SSLSocket) else {}
        return {name for _, name in certificate.get("subjectAltName", ())}

    def _begin(
        self, method: str, target: str, body: bytes | None, headers: dict[str, str]
    ) -> tuple[HTTPConnection, socket.socket, HTTPResponse]:
        kept = self._kept()
        connection = kept or self._connect()
        try:
            end, own = connection.sock, {"Accept": "application/json", "User-Agent": "monok8s"}
            end.settimeout(_TIMEOUT if method == "GET" else _WRITE_TIMEOUT)
            connection.request(method, self._url.path.rstrip("/") + target, body, own | self.access.headers() | headers)
            return connection, end, connection.getresponse()
        except ValueError:
            connection.close()
            # Its message would quote the token.
            raise HTTPException("the credential or the path has a character that HTTP forbids") from None
        except FAULTS as fault:
            connection.close()
            self.close()
            # The server may have closed it just now. A write is not sent twice, since it may have arrived.
            if kept and method == "GET" and not isinstance(fault, TimeoutError):
                return self._begin(method, target, body, headers)
            raise

    def _finish(self, connection: HTTPConnection, response: HTTPResponse) -> Answer:
        try:
            body = response.read()
        except FAULTS:
            connection.close()
            raise
        if connection.sock:
            self._idle.append((connection, time.monotonic()))
        packed = response.getheader("Content-Encoding") == "gzip"
        return Answer(response.status, zlib.decompress(body, _GZIP) if packed else body)

    def ask(self, method: str, target: str, body: bytes | None, content_type: str) -> Answer:
        headers = {"Accept-Encoding": "gzip"} | ({"Content-Type": content_type} if body else {})
        connection, _, response = self._begin(method, target, body, headers)
        answer = self._finish(connection, response)
        was_accepted, self._accepted = self._accepted, answer.status != HTTPStatus.UNAUTHORIZED
        if was_accepted and not self._accepted and self.access.has_plugin:
            # A rollout may outlast the credential that a plugin handed out.
            self.close()
            self.access.log_in()
            return self.ask(method, target, body, content_type)
        return answer

    def stream(self, target: str, silence: float) -> Stream | Answer:
        """An Answer if it is refused. The stream fails after `silence` seconds without a byte."""
        connection, end, response = self._begin("GET", target, None, {})
        if response.status != HTTPStatus.OK:
            return self._finish(connection, response)
        end.settimeout(silence)
        return Stream(connection, end, response)

    __del__ = close
