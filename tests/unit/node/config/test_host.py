"""Files, services, modules, search domains and pulls. test_sections.py has their trial and their drift."""

import json
import subprocess
import tomllib
from base64 import b64decode

import pytest

from monok8s.base import files, paths
from monok8s.base.errors import Failure
from monok8s.config import nodespec, rendering, sections
from monok8s.config.rules import pulls
from monok8s.config.rules.pulls import Login, Registry
from monok8s.config.rules.spec import Update
from monok8s.config.rules.userfiles import Text
from monok8s.model.versions import Version
from support.lab import registry
from unit.node.config.fake import BUNDLE, MACHINE, Node

PASSWORD = 'it\'s "$ecret" `#1` \\ @/é'
LOGIN = {"username": "a b", "password": PASSWORD}


@pytest.fixture
def node(monkeypatch, tmp_path):
    return Node(monkeypatch, tmp_path)


@pytest.fixture(scope="module")
def pem(tmp_path_factory):
    return registry.certificate("192.0.2.1", tmp_path_factory.mktemp("ca") / "pair")


def read(directory=paths.ROOT, **values):
    return sections.parse(json.dumps(values).encode(), "it", Version(1, 37, 3), directory)


def apply(**values):
    nodespec.apply(MACHINE, Update(settings=read(**values)))


def test_the_releases_file_or_link_comes_back(node):
    files.write(plain := node.root / "etc/issue", "Debian", 0o640)
    (link := node.root / "etc/localtime").symlink_to("../usr/UTC")
    for text in ("one", "two"):
        apply(host={"files": {name: {"content": text} for name in ("/etc/issue", "/etc/localtime")}})
    assert (plain.read_text(), link.read_text(), link.is_symlink()) == ("two", "two", False)
    apply()
    assert (plain.read_text(), plain.stat().st_mode & 0o777, str(link.readlink())) == ("Debian", 0o640, "../usr/UTC")


def test_a_directory_or_a_path_behind_a_link_is_refused(node):
    files.write(node.root / "etc/apt/sources", "")
    (node.root / "etc/elsewhere").symlink_to(paths.STATE)
    for name, cause in (("/etc/apt", "is a directory"), ("/etc/elsewhere/settings.json", "behind a link")):
        with pytest.raises(Failure, match=cause):
            apply(host={"files": {name: {"content": "x"}}})
    assert (node.root / "etc/apt/sources").exists()


def test_a_key_from_a_file_is_private_and_in_no_status(node, tmp_path_factory):
    (key := tmp_path_factory.mktemp("own") / "key").write_text("-----BEGIN PRIVATE KEY-----\nc2VjcmV0\n")
    apply(host={"files": {"/etc/vpn/key": str(key)}})
    assert (node.root / "etc/vpn/key").stat().st_mode & 0o777 == 0o600
    assert "c2VjcmV0" not in repr(nodespec.status(MACHINE))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_file_as_windows_saves_it_reads_as_a_clean_one(tmp_path, pem, encoding):
    (tmp_path / "ca.pem").write_text(f"subject=CN=registry\n{pem}\n".replace("\n", " \r\n"), encoding, newline="")
    (tmp_path / "script").write_text("#!/bin/sh\r\n", encoding, newline="")
    found = read(tmp_path, host={"caCertificates": "./ca.pem", "files": {"/etc/s": {"path": "script", "mode": "755"}}})
    assert found.host == {
        "caCertificates": [{"content": pem}],
        "files": {"/etc/s": {"content": "#!/bin/sh\n", "mode": "0755"}},
    }


def test_a_service_restarts_for_its_own_changes_alone(node):
    def host(a, b):
        service = {"command": ["/bin/sleep", "9"], "restartOn": "/etc/a"}
        return {"services": {"s": service}, "files": {"/etc/a": {"content": a}, "/etc/b": {"content": b}}}

    for a, b, starts in (("1", "1", 1), ("1", "2", 1), ("2", "2", 2)):
        apply(host=host(a, b))
        assert node.started.count("host-s") == starts
    said = sections.describe(read(host=host("1", "1")).public, read(host=host("2", "1")).public)
    assert said[-1] == "host.services.s: /etc/a changes (restarts the service s)"


def test_a_service_that_exits_is_rolled_back_with_its_last_words(node):
    node.exiting.add("host-s")
    files.write(paths.LOGS / "host-s.log", "starting\nno such option\n")
    with pytest.raises(Failure, match=r"rolled back, since the service s exits.*: no such option"):
        apply(host={"services": {"s": {"command": ["/bin/sleep"]}}})
    assert (node.running, list(node.root.glob("etc/init.d/*"))) == ({"containerd"}, [])


def test_a_missing_program_or_module_is_refused_before_any_change(node):
    for host, cause in (
        ({"services": {"s": {"command": ["/no/such"]}}}, "/no/such of the service s is no program"),
        ({"kernelModules": ["nsf"]}, "Module nsf not found"),
    ):
        with pytest.raises(Failure, match=cause):
            apply(host=host)
    assert nodespec.status(MACHINE).history.taken_back == ""


def test_a_module_that_was_loaded_before_is_not_unloaded(node):
    (paths.SYS / "module/nfs").mkdir(parents=True)
    apply(host={"kernelModules": "nfs"})
    apply()
    assert (paths.SYS / "module/nfs").exists()


def test_search_domains_come_and_go(node):
    before = rendering.RESOLV_CONF.read_text()
    apply(searchDomains=["Home.Example.", "b.test"])
    assert rendering.RESOLV_CONF.read_text() == f"{before}search home.example b.test\n"
    apply()
    assert rendering.RESOLV_CONF.read_text() == before


def test_cas_are_added_to_the_releases_and_the_runtime_restarts_once(node, pem):
    for _ in range(2):
        apply(host={"caCertificates": [pem]}, proxy={"http": "http://p.test:3128"})
    assert (node.root / BUNDLE).read_text() == f"the release's CAs\n\n{pem}"
    assert node.started == ["containerd"] * 2
    apply()
    assert (node.root / BUNDLE).read_text() == "the release's CAs\n"


def test_passwords_reach_the_runtime_as_they_are_and_no_status(node):
    proxy = {"http": "http://p.test:3128/", "noProxy": ".a.test, 10.0.0.0/8"}
    apply(proxy=proxy, proxyCredentials=LOGIN, registryCredentials={"index.docker.io": LOGIN})
    written = [node.root / "etc/containerd/conf.d/50-monok8s.toml", node.root / "etc/conf.d/containerd"]
    configs = tomllib.loads(written[0].read_text())["plugins"]["io.containerd.cri.v1.images"]["registry"]["configs"]
    assert configs == {"registry-1.docker.io": {"auth": LOGIN}}
    printed = subprocess.check_output(["sh", "-c", '. "$0"; printenv HTTPS_PROXY NO_PROXY', written[1]], text=True)
    assert printed.split() == [
        "http://a%20b:it%27s%20%22%24ecret%22%20%60%231%60%20%5C%20%40%2F%C3%A9@p.test:3128",
        ".a.test,10.0.0.0/8,10.244.0.0/16,10.96.0.0/12,.svc,.cluster.local",
    ]
    assert [file.stat().st_mode & 0o777 for file in written] == [0o600] * 2
    assert 'ecret"' not in repr(nodespec.status(MACHINE))


KNOWN = {
    "docker.io": Registry(mirrors=("https://m.test:5000/hub", "http://plain.test/v2")),
    "m.test:5000": Registry(ca=Text(content="CA")),
}


def test_containerd_tries_the_mirrors_in_order_each_with_its_own_ca():
    found = pulls.containerd_files(KNOWN, {})
    hosts = tomllib.loads(found.pop("/etc/containerd/certs.d/docker.io/hosts.toml"))
    assert hosts["server"] == "https://registry-1.docker.io"
    assert [(url, found.get(host.get("ca"))) for url, host in hosts["host"].items()] == [
        ("https://m.test:5000/v2/hub", "CA"),
        ("http://plain.test/v2", None),
    ]


def test_crio_is_told_the_same():
    found = pulls.crio_files(KNOWN, {"m.test:5000": Login(**LOGIN)})
    mirrors = [{"location": "m.test:5000/hub", "insecure": False}, {"location": "plain.test", "insecure": True}]
    assert tomllib.loads(found["/etc/containers/registries.conf.d/50-monok8s.conf"]) == {
        "registry": [{"location": "docker.io", "mirror": mirrors}]
    }
    assert found["/etc/containers/certs.d/m.test:5000/monok8s.crt"] == "CA"
    logins = found[tomllib.loads(found["/etc/crio/crio.conf.d/50-monok8s.conf"])["crio"]["image"]["global_auth_file"]]
    assert b64decode(json.loads(logins)["auths"]["m.test:5000"]["auth"]).decode() == f"a b:{PASSWORD}"
