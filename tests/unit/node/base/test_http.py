import itertools
import random
import ssl
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from types import SimpleNamespace

import pytest

from monok8s.base import http
from monok8s.base.errors import Failure, Unreachable

DATA = random.Random(1).randbytes(10_000)


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        depot = self.server
        asked = int(self.headers.get("Range", "bytes=0-")[6:-1])
        depot.offsets.append(asked)
        if status := next(depot.errors, None):
            self.send_error(status)
            return
        body = depot.data[asked if depot.ranges else 0 :]
        self.send_response(206 if asked and depot.ranges else 200)
        if depot.lengths:
            self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body[: next(depot.drops, None)])

    def log_message(self, *_):
        pass


@pytest.fixture
def depot(monkeypatch):
    clock = SimpleNamespace(now=0, monotonic=lambda: clock.now)
    clock.sleep = lambda _: setattr(clock, "now", clock.now + 100)
    monkeypatch.setattr(http, "time", clock)
    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        vars(server).update(data=DATA, ranges=True, lengths=True, drops=iter(()), errors=iter(()), offsets=[])
        server.url = f"http://127.0.0.1:{server.server_port}/file"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


def download(depot):
    return b"".join(http.download(depot.url, len(DATA)))


@pytest.mark.parametrize("lengths", [True, False])
def test_a_download_resumes_for_as_long_as_bytes_come(depot, lengths):
    depot.drops, depot.lengths = itertools.repeat(1500), lengths
    assert download(depot) == DATA
    assert depot.offsets == list(range(0, 10_000, 1500))


def test_a_server_that_ignores_range_gives_no_byte_twice(depot):
    depot.ranges, depot.drops = False, iter([3000, 1000, 7000])
    assert download(depot) == DATA


def test_a_busy_server_is_asked_again(depot):
    depot.errors = iter([503, 429])
    assert download(depot) == DATA


def test_a_server_that_sends_nothing_is_given_up(depot):
    depot.drops = itertools.repeat(0)
    with pytest.raises(Unreachable, match="sent nothing for 300 s"):
        download(depot)


@pytest.mark.parametrize(
    ("change", "message"),
    [({"errors": itertools.repeat(404)}, "answered with HTTP 404"), ({"data": DATA[1:]}, "cut off or changed")],
)
def test_a_missing_or_short_file_fails_for_good_at_once(depot, change, message):
    vars(depot).update(change)
    with pytest.raises(Failure, match=message) as caught:
        download(depot)
    assert (isinstance(caught.value, Unreachable), depot.offsets) == (False, [0])


def test_half_a_document_is_never_returned(depot):
    depot.drops = iter([10])
    with pytest.raises(Unreachable, match="was cut after"):
        http.fetch(depot.url)
    assert http.fetch(depot.url) == DATA


def test_a_huge_document_is_refused(depot):
    depot.data = bytes(256 * 1024 + 1)
    with pytest.raises(Failure, match="larger than the 262144 bytes"):
        http.fetch(depot.url)


def test_a_url_cannot_name_a_local_file(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(Failure, match="is not an http"):
        http.fetch((tmp_path / "file").as_uri())


@pytest.fixture
def authority_loads(monkeypatch):
    loads, load = [], ssl.SSLContext.load_default_certs
    monkeypatch.setattr(ssl.SSLContext, "load_default_certs", lambda *given: loads.append(load(*given)))
    http._tls.cache_clear()
    yield loads
    http._tls.cache_clear()


def test_plain_http_loads_no_authorities(depot, authority_loads):
    assert download(depot) == DATA
    assert not authority_loads


def test_https_is_verified_with_authorities_that_are_loaded_once(tmp_path, monkeypatch, authority_loads):
    key, certificate = tmp_path / "key", tmp_path / "certificate"
    subject = ["-subj", "/CN=depot", "-addext", "subjectAltName=IP:127.0.0.1"]
    request = ["openssl", "req", "-x509", "-newkey", "ed25519", "-nodes", "-keyout", key, "-out", certificate]
    subprocess.run([*request, *subject], check=True, capture_output=True)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(certificate, key)
    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        vars(server).update(data=DATA, ranges=True, lengths=True, drops=iter(()), errors=iter(()), offsets=[])
        server.socket = tls.wrap_socket(server.socket, server_side=True)
        url = f"https://127.0.0.1:{server.server_port}/file"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        for _ in range(2):
            with pytest.raises(Unreachable, match="certificate verify failed"):
                http.fetch(url)
        assert len(authority_loads) == 1

        monkeypatch.setenv("SSL_CERT_FILE", str(certificate))
        http._tls.cache_clear()
        assert http.fetch(url) == DATA
        server.shutdown()
