"""The real download clients, against a server on loopback that fails until the set-up has paused once."""

import hashlib
import http.server
import io
import json
import socket
import struct
import sys
import tarfile
import threading
from types import SimpleNamespace

import pytest

from support.bundles import tool
from tools import places, process
from tools.console import SetupError


def conda_package():
    index = {"name": "probe", "version": "1", "build": "0", "build_number": 0, "subdir": "linux-64"}
    members = {"info/index.json": json.dumps(index), "info/paths.json": '{"paths": [], "paths_version": 1}'}
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w:bz2") as tar:
        for name, text in members.items():
            member = tarfile.TarInfo(name)
            member.size = len(text)
            tar.addfile(member, io.BytesIO(text.encode()))
    return packed.getvalue()


@pytest.fixture
def server(monkeypatch):
    site = SimpleNamespace(fault=None, body=b"", pauses=[], heals=True)

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            fault = None if site.pauses and site.heals else site.fault
            if fault == "reset":
                self.connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
                socket.close(self.connection.detach())
                return
            self.send_response(fault if isinstance(fault, int) else 200)
            self.send_header("Content-Length", str(len(site.body)))
            self.end_headers()
            self.wfile.write(site.body[:10] if fault == "cut" else site.body)

        def log_message(self, *_):
            """Nothing."""

    monkeypatch.setattr(process, "time", SimpleNamespace(monotonic=process.time.monotonic, sleep=site.pauses.append))
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as running:
        threading.Thread(target=running.serve_forever, args=[0.01], daemon=True).start()
        site.url = f"http://127.0.0.1:{running.server_port}"
        yield site
        running.shutdown()


def by_rattler(server, folder):
    server.body = conda_package()
    pins = {"linux-64/probe-1-0.tar.bz2": hashlib.sha256(server.body).hexdigest()}
    redirect = f"import rattler, runpy; real = rattler.Channel; rattler.Channel = lambda _: real('{server.url}/c')"
    code = f"{redirect}; runpy.run_module('tools.programs.conda', run_name='__main__')"
    command = [sys.executable, "-c", code, folder / "prefix", json.dumps(pins)]
    process.run("Fetching", command, "Fix", env={"MONOK8S_CACHE": str(folder), "no_proxy": "*"}, cwd=places.ROOT)


def by_go(server, folder):
    server.body = b'{"Version": "v1.0.0"}'
    env = {"GOPROXY": server.url, "GOSUMDB": "off", "GOFLAGS": "-modcacherw", "GOMODCACHE": str(folder / "modules")}
    command = [tool("go"), "list", "-m", "-retracted=false", "probe.example/m@v1.0.0"]
    process.run("Fetching", command, "Fix", env=env | {"GOPRIVATE": "", "GONOPROXY": ""}, cwd=folder)


@pytest.mark.parametrize("fault", [429, 503, "reset", "cut"])
@pytest.mark.parametrize("fetch", [by_rattler, by_go])
def test_a_download_outlasts_a_passing_fault(server, tmp_path, fetch, fault):
    server.fault = fault
    fetch(server, tmp_path)
    assert server.pauses == [process.RETRY_PAUSES[0]]


@pytest.mark.parametrize(
    ("output", "pauses"),
    [
        ("dial tcp: lookup a.test on 127.0.0.1:53: read udp 127.0.0.1:56521->127.0.0.1:53: i/o timeout", 3),
        ("dial tcp: lookup a.test on 127.0.0.1:53: server misbehaving", 3),
        ("cause: failed to lookup address information: Temporary failure in name resolution", 3),
        ("Temporary failure resolving 'a.test'", 3),
        ("dial tcp: lookup a.test on 127.0.0.1:53: no such host", 0),
    ],
)
def test_a_name_server_that_fails_is_asked_again_but_not_one_that_lacks_the_name(server, output, pauses):
    assert process.with_retries("Fetching", lambda: output) == output
    assert len(server.pauses) == pauses


@pytest.mark.parametrize(("fault", "pauses"), [(404, ()), (429, process.RETRY_PAUSES)])
def test_a_lasting_fault_is_reported(server, tmp_path, fault, pauses):
    server.fault, server.heals = fault, False
    with pytest.raises(SetupError, match=str(fault)):
        by_go(server, tmp_path)
    assert tuple(server.pauses) == pauses
