"""Debian's packages with the real apt, and a security update from the archive to a node."""

import re
import threading
import urllib.error
import urllib.request
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from monok8s.base.errors import Failure
from monok8s.model.versions import Version
from monok8s_pulumi.build.recipe import Recipe
from monok8s_pulumi.config import ImageConfig
from support.lab.workstation import lab

pytestmark = pytest.mark.full


class _Mirror(BaseHTTPRequestHandler):
    """Passes apt's requests on. While it `lags`, another signed suite stands where the security updates are."""

    # apt sends several requests at once.
    protocol_version = "HTTP/1.1"

    def log_message(self, *_):
        pass

    def do_GET(self):
        url, server = self.path, self.server
        if url.endswith("/dists/trixie/InRelease"):
            server.main = url.removesuffix("/dists/trixie/InRelease")
            server.knows_main.set()
        if server.lags and "-security" in url:
            server.knows_main.wait(30)
            url = re.sub(r".*?/(dists|pool)/", rf"{server.main}/\1/", url).replace("trixie-security", "trixie-updates")
        try:
            with urllib.request.urlopen(url, timeout=60) as answer:
                status, body = 200, answer.read()
        except urllib.error.HTTPError as error:
            status, body = error.code, b""
        self.send_response(status)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)


@pytest.fixture
def mirror():
    with ThreadingHTTPServer(("127.0.0.1", 0), _Mirror) as server:
        server.lags, server.knows_main = True, threading.Event()
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture(scope="module")
def workstation(tmp_path_factory):
    yield from lab(tmp_path_factory, "pins", "1.33.4")


def installed(workstation):
    listed = workstation.ssh("cp1", "cat", "/usr/lib/monok8s/packages")
    return dict(re.findall(r"(?ms)^Package: (\S+)$.*?^Version: (\S+)$", listed))


def test_a_security_update_reaches_the_node_only_after_monok8s_update(mirror, workstation):
    workstation.configure(devices={"w1": None}, image={"aptProxy": f"127.0.0.1:{mirror.server_port}"})
    workstation.make("up")
    before, pinned = installed(workstation), workstation.lock_file.read_bytes()
    mirror.lags = False
    assert workstation.changes() == {}
    assert workstation.lock_file.read_bytes() == pinned
    printed = workstation.run("monok8s", "update")
    if not (fixes := re.findall(r"(?m)^(\S+) +(\d\S*) +(\d\S*) +security$", printed)):
        assert "has the newest" in printed
        pytest.skip("a point release of Debian has just taken in every security update")
    assert "The release changes because of: Debian's packages.\n" in workstation.preview()
    workstation.up()
    after = installed(workstation)
    assert [(name, before[name], after[name]) for name, *_ in fixes] == fixes
    assert {name for name in {*before, *after} if before.get(name) != after.get(name)} <= set(printed.split())


def test_apts_objections_to_added_packages_are_told_by_package():
    with pytest.raises(Failure) as refusal:
        Recipe.of(Version(1, 33, 4), ImageConfig(packages=("jq", "no-such.package", "ntpsec", "systemd-resolved")))
    assert [cause.split()[:2] for cause in re.split(r"; (?=[nsj])", str(refusal.value).partition(": ")[2])] == [
        ["no-such.package", "cannot"],
        ["ntpsec", "conflicts"],
        ["systemd-resolved", "brings"],
    ]
