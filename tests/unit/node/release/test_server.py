"""The real server, client and OpenSSL on loopback. The API is stood in for; tests/integration/api has the real one."""

import json
import os
import pwd
import random
import socket
import subprocess
import sys
import threading
from contextlib import ExitStack, closing, contextmanager
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, HTTPServer
from types import SimpleNamespace

import pytest
from msgspec.structs import replace

from monok8s.base import files, http, paths
from monok8s.base.errors import Failure, Unreachable
from monok8s.kube import kubectl
from monok8s.model import names
from monok8s.release import access as repository_access
from monok8s.release import server as repository_server
from monok8s.release.rules.chunks import Span
from monok8s_pulumi.workstation import stackcertificate
from support.pki import Pair
from support.recorded import of_each_release, released_source
from tools.testing import servers
from unit.workstation.fakes import KEYS, NEW, OLD

pytestmark = pytest.mark.skipif(not servers.are_pinned(), reason="no OpenSSL is pinned for this processor")
ROOT, FILE = random.Random(1).randbytes(300_000), "v1.34.3-11111111-lab/root.img.zst"
W1, HERE, ELSEWHERE = "CN=system:node:w1,O=system:nodes", "127.0.0.1", "127.0.0.2"


def node(release, authenticates=None, address=HERE, name="w1", **more):
    notes = {names.RELEASE_ANNOTATION: release, names.AUTHENTICATES_ANNOTATION: authenticates} | more
    metadata = {"name": name, "annotations": {key: value for key, value in notes.items() if value}}
    return {"metadata": metadata, "status": {"addresses": [{"type": "InternalIP", "address": address}]}}


@contextmanager
def running(server):
    with server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield f"http://{HERE}:{server.server_address[1]}"
        server.shutdown()


@pytest.fixture
def plane(tmp_path, monkeypatch):
    """A control plane whose API lists `nodes`, and is down while that is None. `start` gives a server's URL."""
    monkeypatch.setenv("PATH", str(servers.program("openssl").parent), prepend=":")
    for name in ("PKI", "KNOWN_NODES", "RELEASE_KEY", "ADMIN_CONF", "KUBELET_CLIENT", "REPOSITORY"):
        monkeypatch.setattr(paths, name, tmp_path / name)
    for name in ("_LIST_PAUSE", "_AGE_FOR_NODES", "_AGE_FOR_ADDRESSES"):
        monkeypatch.setattr(repository_server, name, 0)
    monkeypatch.setattr(repository_server, "_LIST_WAIT", 60)
    files.write(paths.REPOSITORY / FILE, ROOT)
    files.write(paths.REPOSITORY / names.CATALOG, "releases: []")
    files.write(paths.RELEASE_KEY, f"{KEYS.release.public}\n")
    paths.ADMIN_CONF.touch()

    def as_admin(*_):
        if plane.nodes is None:
            raise Failure("the connection was refused")
        return json.dumps({"items": plane.nodes})

    def start():
        nodes = repository_server.NodeList(repository_access.saved_nodes(), repository_access.list_nodes)
        stack.callback(nodes.close)
        server = repository_server.Server((HERE, 0), paths.REPOSITORY, nodes, repository_access.authorities)
        return stack.enter_context(running(server))

    monkeypatch.setattr(kubectl, "as_admin", as_admin)
    plane = SimpleNamespace(nodes=[node(NEW, NEW)], start=start, ca=Pair("CN=kubernetes").save(paths.PKI / "ca"))
    with ExitStack() as stack:
        yield plane


def hold(pair):
    files.write(paths.KUBELET_CLIENT, pair.pem + pair.key_pem, 0o600)


def download(url):
    return b"".join(http.download(f"{url}/{FILE}", len(ROOT)))


def ask(url, path=FILE, method="GET", **headers):
    with closing(HTTPConnection(url.removeprefix("http://"), timeout=60)) as connection:
        connection.request(method, f"/{path}", headers=headers)
        response = connection.getresponse()
        return response.status, response.read()


def test_a_node_gets_a_release_whole_and_in_parts(plane):
    hold(Pair(W1, plane.ca))
    url = plane.start()
    assert download(url) == ROOT
    assert b"".join(http.part(f"{url}/{FILE}", Span(70_000, 200_001))) == ROOT[70_000:200_001]
    with pytest.raises(Failure, match="404"):
        http.fetch(f"{url}/{FILE}.patch")


@pytest.mark.parametrize("address", [HERE, ELSEWHERE], ids=["a pod behind its node's address", "another host"])
def test_without_a_certificate_there_is_only_the_catalog(plane, address):
    plane.nodes = [node(NEW, NEW, address)]
    url = plane.start()
    assert [ask(url)[0], ask(url, Range="bytes=0-9")[0], ask(url, method="HEAD")[0]] == [403] * 3
    assert ask(url, **{http.CERTIFICATE_HEADER: "yes"})[0] == 426
    assert ask(url, names.CATALOG) == (200, b"releases: []")


def test_an_old_nodes_address_counts_until_it_is_upgraded_and_again_after_a_fallback(plane):
    url = plane.start()
    for listed, status in ((node(OLD), 200), (node(NEW, NEW), 403), (node(OLD, NEW), 200)):
        plane.nodes = [listed]
        assert ask(url)[0] == status


@pytest.mark.parametrize("listed", [node(OLD, address=ELSEWHERE), node(None)], ids=["old", "not of monok8s"])
def test_other_nodes_do_not_open_it(plane, listed):
    plane.nodes = [listed]
    assert ask(plane.start())[0] == 403


def test_the_refusal_says_how_to_admit_an_old_node_behind_a_router(plane):
    plane.nodes, url = [node(OLD, address=ELSEWHERE)], plane.start()
    with pytest.raises(Failure, match=f"annotate its Node with monok8s.io/fetches-from={HERE}$"):
        download(url)
    plane.nodes = [node(OLD, address=ELSEWHERE, **{"monok8s.io/fetches-from": HERE})]
    assert download(url) == ROOT


def test_with_the_api_down_since_the_boot_old_and_new_nodes_are_served(plane):
    plane.nodes = [node(OLD, name="w2")]
    repository_access.list_nodes()
    plane.nodes = None
    url = plane.start()
    assert download(url) == ROOT
    hold(Pair(W1, plane.ca))
    assert download(url) == ROOT


@pytest.mark.parametrize("saved", [None, b"", b'{"legacyAddresses": ["127.0', b"\xff\0"])
def test_with_the_api_down_an_unknown_address_is_told_to_come_back(plane, saved):
    if saved is not None:
        files.write(paths.KNOWN_NODES, saved)
    plane.nodes = None
    url = plane.start()
    with pytest.raises(Unreachable, match="503"):
        http.fetch(f"{url}/{FILE}")
    plane.nodes = [node(OLD)]
    assert download(url) == ROOT
    assert repository_access.saved_nodes().legacy_addresses == (HERE,)


@pytest.mark.parametrize(
    ("subject", "left", "said"),
    [
        ("CN=system:node:removed,O=system:nodes", 30, "no Node of that name"),
        ("CN=system:node:w1,O=developers", 30, "403"),
        ("CN=w1,O=system:nodes", 30, "403"),
        ("CN=monok8s:stack", 30, "403"),
        (W1, -1, "does not answer"),
    ],
)
def test_other_certificates_of_the_cluster_are_refused(plane, subject, left, said):
    hold(Pair(subject, plane.ca, left))
    with pytest.raises(Failure, match=said):
        http.fetch(f"{plane.start()}/{FILE}.sig")


def test_a_node_is_served_only_while_its_ca_is_the_clusters(plane):
    other, url = Pair("CN=kubernetes"), plane.start()
    hold(Pair(W1, other))
    with pytest.raises(Failure, match="does not answer"):
        http.fetch(f"{url}/{FILE}")
    other.save(paths.PKI / "ca")
    assert download(url) == ROOT


def test_the_stack_needs_no_cluster_and_only_the_current_release_key_counts(plane):
    plane.nodes, url, rotated = None, plane.start(), replace(KEYS, release_seed=b"n" * 32)
    (paths.PKI / "ca.crt").write_text("damaged")
    for trusted, other in ((KEYS, rotated), (rotated, KEYS)):
        files.write(paths.RELEASE_KEY, trusted.release.public)
        with http.presenting(stackcertificate.context(trusted)):
            assert download(url) == ROOT
        with http.presenting(stackcertificate.context(other)), pytest.raises(Failure, match="does not answer"):
            http.fetch(f"{url}/{FILE}")


def test_another_catalogs_host_sees_no_credential_even_if_it_redirects_here(plane):
    hold(Pair(W1, plane.ca))
    url, seen = plane.start(), []

    class Redirect(BaseHTTPRequestHandler):
        def do_GET(self):
            seen.append({name.lower(): value for name, value in self.headers.items()})
            self.send_response_only(302)
            self.send_header("Location", url + self.path)
            self.end_headers()

    with running(HTTPServer((HERE, 0), Redirect)) as other:
        assert download(other) == ROOT
    (headers,) = seen
    assert headers.pop(http.CERTIFICATE_HEADER.lower()) == "yes"
    assert headers.keys() == {"accept-encoding", "connection", "host", "user-agent"}


@pytest.mark.parametrize("path", ["../RELEASE_KEY", "%2e%2e/RELEASE_KEY", "v1/.partial", "v1", "v1/", ""])
def test_only_the_files_of_bundles_are_served(plane, path):
    plane.nodes = [node(OLD)]
    files.write(paths.REPOSITORY / "v1/.partial", "half")
    assert ask(plane.start(), path)[0] == 404


def test_ranges(plane):
    plane.nodes, url = [node(OLD)], plane.start()
    assert ask(url, Range="bytes=299990-") == ask(url, Range="bytes=299990-999999") == (206, ROOT[-10:])
    assert ask(url, Range="bytes=9-1") == ask(url, Range="lines=1-2") == (200, ROOT)
    assert ask(url, Range="bytes=300000-")[0] == 416
    assert ask(url, method="HEAD") == (200, b"")


def test_one_hosts_idle_connections_do_not_starve_another(plane, monkeypatch):
    monkeypatch.setattr(repository_server, "_MAX_CONNECTIONS", 20)
    monkeypatch.setattr(repository_server, "_REQUEST_TIME", 600)
    plane.nodes, url = [node(OLD)], plane.start()
    server = (HERE, int(url.rpartition(":")[2]))
    with ExitStack() as stack:
        idle = [stack.enter_context(socket.create_connection(server, 60, (ELSEWHERE, 0))) for _ in range(20)]
        assert idle[-1].recv(1) == b""
        assert ask(url) == (200, ROOT)


@of_each_release
def test_a_released_nodes_own_code_reads_the_catalog_and_fetches(plane, commit, tmp_path):
    plane.nodes = [node(OLD)]
    program = f"""
import os, sys
from monok8s.host import transfer
from monok8s.model.chunks import Span
assert transfer.__file__.startswith(os.getcwd())
url = {plane.start()!r}
whole, part = transfer.download(url + "/{FILE}", {len(ROOT)}), transfer.part(url + "/{FILE}", Span(5, 9))
sys.stdout.buffer.write(b"".join([transfer.fetch(url + "/catalog.json"), *whole, *part]))
"""
    source = released_source(f"{commit}:node-runtime", tmp_path / "released")
    assert subprocess.check_output([sys.executable, "-c", program], cwd=source) == b"releases: []" + ROOT + ROOT[5:9]


@pytest.mark.skipif(os.geteuid() != 0, reason="only root has privileges to drop")
def test_the_server_gives_up_root_and_its_helper_ends_with_it():
    program = """
import os
from monok8s.system import privileges
(ask,) = privileges.drop("nobody", [lambda: b"%d" % os.getuid()])
print(*os.getresuid(), os.getgroups(), ask().decode(), ask().decode())
"""
    # The helper shares the pipe, so this returns only once it has ended.
    said = subprocess.check_output([sys.executable, "-c", program], text=True, timeout=60).split()
    assert said == [str(pwd.getpwnam("nobody").pw_uid)] * 3 + ["[]", "0", "0"]
