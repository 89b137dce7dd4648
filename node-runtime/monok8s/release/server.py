"""Serves a node's release repository: the catalog to anyone, and releases to the cluster's nodes and its stack.

One port speaks both HTTP and TLS, so that a catalog's URL is the same for every release. A client that offers a
certificate is told to come back over TLS. A node of an old release has none to offer, and is known by its address.
"""

import logging
import os
import re
import socket
import socketserver
import ssl
import threading
import time
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from functools import lru_cache
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from pathlib import Path
from typing import Any, BinaryIO

from monok8s.base import documents, http, paths
from monok8s.base.process import run
from monok8s.etcd.rules import copies
from monok8s.model import names
from monok8s.release import access as repository_access
from monok8s.release.access import Listing
from monok8s.release.rules import access as rules
from monok8s.release.rules.access import Client, KnownNodes, Refusal
from monok8s.release.rules.chunks import Span
from monok8s.system import privileges

log = logging.getLogger(__name__)
# No part starts with a dot, so neither a parent directory nor a half-written file can be named.
_BUNDLE_FILE = re.compile(r"(/[A-Za-z0-9][-+\w.]{0,200}){2}", re.ASCII)
_TLS_HANDSHAKE = b"\x16"
_MAX_CONNECTIONS, _MAX_PER_ADDRESS = 256, 16
_REQUEST_TIME, _SEND_TIME, _SEND_SIZE = 10, 120, 1 << 16
# How old the list of Nodes may be to admit a client. An address must expire soon after its node is upgraded.
_AGE_FOR_NODES, _AGE_FOR_ADDRESSES = 60, 3
_LIST_EVERY, _LIST_AT_BOOT_EVERY, _BOOT_TIME = 60, 5, 300
# Any client can trigger a listing, so there is at most one in this many seconds.
_LIST_PAUSE = 1.0
# Well within the 20 s after which a node considers a request stalled.
_LIST_WAIT = 5


class NodeList:
    """Keeps the list of Nodes up to date, in a thread, so that an API that hangs does not hang a request."""

    def __init__(self, saved: KnownNodes, list_nodes: Callable[[], Listing]) -> None:
        self._list_nodes, self._listing, self._listed_at = list_nodes, Listing(nodes=saved), float("-inf")
        self._wanted, self._listed = threading.Event(), threading.Condition()
        self._is_closed, self._thread = False, threading.Thread(target=self._refresh, daemon=True)
        self._thread.start()

    def close(self) -> None:
        self._is_closed = True
        self._wanted.set()
        self._thread.join()

    def _refresh(self) -> None:
        booting_until = time.monotonic() + _BOOT_TIME
        while not self._is_closed:
            began, listing = time.monotonic(), self._list_nodes()
            if bool(listing.failure) != bool(self._listing.failure):
                log.info("%s", f"using the saved Nodes: {listing.failure}" if listing.failure else "the API is up")
            with self._listed:
                self._listing, self._listed_at = listing, began
                self._listed.notify_all()
            time.sleep(_LIST_PAUSE)
            self._wanted.wait(_LIST_AT_BOOT_EVERY if listing.failure and began < booting_until else _LIST_EVERY)
            self._wanted.clear()

    def _since(self, moment: float, wait: float) -> tuple[KnownNodes, bool]:
        """The Nodes, and whether they were listed after that moment."""
        with self._listed:
            if self._listed_at < moment:
                self._wanted.set()
            in_time = self._listed.wait_for(lambda: self._listed_at >= moment, wait)
            return self._listing.nodes, in_time and not self._listing.failure

    def refusal(self, client: Client) -> Refusal | None:
        now, age = time.monotonic(), _AGE_FOR_NODES if client.node else _AGE_FOR_ADDRESSES
        # While the API is down, a download's many requests do not each wait for it.
        wait = 0 if self._listing.failure else _LIST_WAIT
        if client.is_among(self._since(now - age, wait)[0]):
            return None
        known, is_current = self._since(now, wait if client.node else _LIST_WAIT)
        return rules.refusal(client, known, is_current=is_current)


@lru_cache(maxsize=1)
def _tls(authorities: str) -> ssl.SSLContext:
    """The TLS context, with a throwaway key. Clients need not authenticate the server, since releases are signed."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.minimum_version, context.verify_mode, context.num_tickets = ssl.TLSVersion.TLSv1_3, ssl.CERT_REQUIRED, 0
    # The cluster's CA may be an intermediate one.
    context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
    context.load_verify_locations(cadata=authorities)
    with os.fdopen(os.memfd_create("key"), "w") as file:
        file.write(
            run("openssl", "req", "-x509", "-newkey", "ed25519", "-noenc", "-keyout", "-", "-subj", "/CN=monok8s")
        )
        file.flush()
        context.load_cert_chain(f"/proc/self/fd/{file.fileno()}")
    return context


def _values(name: Any, attribute: str) -> tuple[str, ...]:
    return tuple(value for part in name for key, value in part if key == attribute)


class _Handler(BaseHTTPRequestHandler):
    server: "Server"
    server_version, sys_version = "monok8s", ""
    disable_nagle_algorithm = True

    def _client(self) -> Client:
        address = self.client_address[0].removeprefix("::ffff:")
        if not isinstance(self.connection, ssl.SSLSocket) or not (certificate := self.connection.getpeercert()):
            return Client(address)
        name, issuer = (",".join(_values(certificate[part], "commonName")) for part in ("subject", "issuer"))
        return Client(address, name, _values(certificate["subject"], "organizationName"), issuer)

    def _refusal(self) -> Refusal | None:
        if http.CERTIFICATE_HEADER in self.headers and not isinstance(self.connection, ssl.SSLSocket):
            return Refusal(HTTPStatus.UPGRADE_REQUIRED, "Upgrade Required: ask again over TLS, on this port")
        client = self._client()
        return None if client.is_stack else self.server.nodes.refusal(client)

    def _file(self, path: str) -> Path:
        directory, _, name = path[1:].partition("/")
        return paths.SEALED / name if directory == copies.PLACE else self.server.root / path[1:]

    def do_GET(self) -> None:
        path = re.sub("/+", "/", self.path.partition("?")[0])
        # The controller has no certificate, and may run outside the cluster. A catalog holds only names.
        is_catalog = path == f"/{names.CATALOG}"
        if not is_catalog and (refusal := self._refusal()):
            self.send_error(*refusal)
        elif (is_catalog or _BUNDLE_FILE.fullmatch(path)) and (file := self._file(path)).is_file():
            with file.open("rb") as stream:
                self._send(stream)
        else:
            self.send_error(HTTPStatus.NOT_FOUND)

    do_HEAD = do_GET

    def _send(self, stream: BinaryIO) -> None:
        size = os.fstat(stream.fileno()).st_size
        part = rules.requested_span(self.headers.get("Range", ""), size)
        if part and not part.size:
            self.send_error(HTTPStatus.REQUESTED_RANGE_NOT_SATISFIABLE)
            return
        span = part or Span(0, size)
        self.send_response(HTTPStatus.PARTIAL_CONTENT if part else HTTPStatus.OK)
        self.send_header("Content-Length", str(span.size))
        if part:
            self.send_header("Content-Range", f"bytes {span.start}-{span.end - 1}/{size}")
        self.end_headers()
        if self.command == "GET":
            self.connection.settimeout(_SEND_TIME)
            stream.seek(span.start)
            for start in range(span.start, span.end, _SEND_SIZE):
                self.wfile.write(stream.read(min(_SEND_SIZE, span.end - start)))

    def log_message(self, *_: object, **__: object) -> None:
        """Logs nothing, since anyone on the network could fill the log."""


class Server(socketserver.ThreadingTCPServer):
    allow_reuse_address = daemon_threads = True
    request_queue_size = 128

    def __init__(self, address: tuple[str, int], root: Path, nodes: NodeList, authorities: Callable[[], str]) -> None:
        self.root, self.nodes, self._authorities = root, nodes, authorities
        self._open: dict[object, str] = {}
        self.address_family = socket.AF_INET6 if ":" in address[0] else socket.AF_INET
        super().__init__(address, _Handler)

    def server_bind(self) -> None:
        if self.address_family == socket.AF_INET6:
            self.socket.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_V6ONLY, 0)
        super().server_bind()

    def verify_request(self, request: Any, client_address: Any) -> bool:
        """Limits connections in total and per address, so that no client overloads the node or starves others."""
        counts = Counter(self._open.copy().values())
        if counts.total() >= _MAX_CONNECTIONS or counts[client_address[0]] >= _MAX_PER_ADDRESS:
            return False
        self._open[request] = client_address[0]
        return True

    def shutdown_request(self, request: Any) -> None:
        self._open.pop(request, None)
        super().shutdown_request(request)

    def finish_request(self, request: Any, client_address: Any) -> None:
        with suppress(OSError):
            request.settimeout(_REQUEST_TIME)
            if request.recv(1, socket.MSG_PEEK) != _TLS_HANDSHAKE:
                _Handler(request, client_address, self)
            # The authorities are read each time, since a join, a restore or a new release key changes them.
            elif authorities := self._authorities():
                with _tls(authorities).wrap_socket(request, server_side=True) as connection:
                    _Handler(connection, client_address, self)


def serve(address: str = "", port: int = names.REPOSITORY_PORT) -> None:
    saved = repository_access.saved_nodes()
    list_nodes, authorities = privileges.drop(
        "nobody",
        [lambda: documents.encode(repository_access.list_nodes()), lambda: repository_access.authorities().encode()],
    )
    nodes = NodeList(saved, lambda: documents.decode(list_nodes(), Listing, "the list of Nodes"))
    address = address or ("::" if socket.has_dualstack_ipv6() else "")
    Server((address, port), paths.REPOSITORY, nodes, lambda: authorities().decode()).serve_forever(_LIST_EVERY)
