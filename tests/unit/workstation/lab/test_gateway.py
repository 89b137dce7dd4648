"""The lab's proxy and each of its clients, on loopback."""

import socket
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from ipaddress import IPv4Network

import pytest

from monok8s.base.errors import Failure
from monok8s.kube import kubeconfig
from monok8s.kube.access import Access
from monok8s.kube.client import Wire
from monok8s_pulumi.lab import proxy
from monok8s_pulumi.workstation import routes, tunnel

SUBNET = IPv4Network("127.0.9.0/24")
_SERVING = f"import asyncio, sys, ipaddress, {proxy.__name__} as p; "
_SERVING += f"asyncio.run(p.serve(ipaddress.ip_network('{SUBNET}'), '127.0.0.1', int(sys.argv[1])))"


@pytest.fixture
def gateway(tmp_path, monkeypatch):
    monkeypatch.setenv("MONOK8S_CACHE", str(tmp_path))
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    with subprocess.Popen([sys.executable, "-c", _SERVING, str(port)]) as process:
        while process.poll() is None:
            with socket.socket() as probe:
                if not probe.connect_ex(("127.0.0.1", port)):
                    break
        routes.note(SUBNET, port)
        yield port
        process.kill()


def test_a_server_that_speaks_first_is_heard_from_its_first_byte(gateway):
    with socket.create_server(("127.0.9.2", 0)) as server, routes.connect(*server.getsockname(), 5) as connection:
        assert connection.getpeername()[1] == gateway
        with server.accept()[0] as accepted:
            accepted.sendall(b"SSH-2.0")
        assert connection.makefile("rb").read() == b"SSH-2.0"


def test_it_leads_nowhere_but_into_the_lab(gateway):
    with socket.create_server(("127.0.0.1", 0)) as server, pytest.raises(ConnectionError, match="does not reach"):
        tunnel.connect(gateway, *server.getsockname(), 5)


def test_other_addresses_and_a_forgotten_lab_are_reached_directly(gateway):
    assert routes.proxy_url("127.0.9.2") == f"http://127.0.0.1:{gateway}"
    assert (routes.proxy_url("127.0.8.2"), routes.ssh_options("localhost")) == ("", ())
    routes.forget(SUBNET)
    assert routes.proxy_url("127.0.9.2") == ""


def _config(server, proxy_url):
    return kubeconfig.parse(kubeconfig.Kubeconfig({"server": server, "proxy-url": proxy_url}, {}).text)


def test_the_api_client_takes_the_kubeconfigs_proxy(gateway):
    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(204)
            self.end_headers()

    def ask(host):
        with HTTPServer((host, 0), Handler) as server:
            threading.Thread(target=server.handle_request, daemon=True).start()
            config = _config(f"http://{host}:{server.server_port}", f"http://127.0.0.1:{gateway}")
            return Wire(Access(config)).ask("GET", "/version", None, "").status

    assert ask("127.0.9.2") == 204
    with pytest.raises(OSError, match="502"):
        ask("127.0.0.1")


@pytest.mark.parametrize("url", ["socks5://127.0.0.1:1080", "http://me:hidden@127.0.0.1:1", "http://127.0.0.1"])
def test_another_kind_of_proxy_is_refused_and_not_quoted(url):
    with pytest.raises(Failure, match="takes only http://HOST:PORT") as refusal:
        _config("https://127.0.0.1:1", url)
    assert "hidden" not in str(refusal.value)
