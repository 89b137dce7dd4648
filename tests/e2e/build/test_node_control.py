"""The node-control image, pushed to a real registry on loopback that wants a password."""

import base64
import importlib
import json
import shutil
import socket
import subprocess
import tarfile
import urllib.request

import pytest

from monok8s.base.errors import Failure
from monok8s_pulumi.build import docker, elf, emulation, nodecontrol
from monok8s_pulumi.build.recipe import Build
from monok8s_pulumi.workstation import boards, sources
from support.lab.workstation import eventually

pytestmark = [
    pytest.mark.full,
    pytest.mark.skipif(not shutil.which("docker-registry"), reason="needs Debian's docker-registry"),
]
USER, PASSWORD = "pusher", "only-for-this-test"
HTPASSWD = "pusher:$2b$04$8oCwfMPchxEXFqp0bwipPuBwgFfJxqzeAusp37XSfxDtqGD7J9vIu"
OWN = boards.workstation_architecture()
(OTHER,) = set(nodecontrol.ARCHITECTURES) - {OWN}


@pytest.fixture
def registry(tmp_path, monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    (tmp_path / "htpasswd").write_text(HTPASSWD)
    settings = {
        "version": "0.1",
        "storage": {"filesystem": {"rootdirectory": str(tmp_path / "store")}},
        "http": {"addr": f"127.0.0.1:{port}"},
        "auth": {"htpasswd": {"realm": "test", "path": str(tmp_path / "htpasswd")}},
    }
    (tmp_path / "registry.yaml").write_text(json.dumps(settings))
    monkeypatch.setenv("DOCKER_CONFIG", str(tmp_path / "client"))

    def listens():
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with subprocess.Popen(["docker-registry", "serve", tmp_path / "registry.yaml"], **quiet) as server:
        try:
            eventually(listens, "the registry listens", 30)
            yield f"127.0.0.1:{port}"
        finally:
            server.terminate()
    if left := docker.call("images", "--format={{.Repository}}:{{.Tag}}", f"127.0.0.1:{port}/*/*").split():
        docker.call("rmi", *(name for name in left if not name.endswith("<none>")))


@pytest.fixture
def other_half(tmp_path, monkeypatch):
    """Where the engine has no emulation, that image holds one small program of the right architecture."""
    try:
        emulation.require(OTHER)
    except Failure:
        (tmp_path / "ctl").write_bytes(elf.printing("usage: ctl\n", OTHER))
        (tmp_path / "ctl").chmod(0o755)
        with tarfile.open(tmp_path / "files.tar", "w") as tar:
            tar.add(tmp_path / "ctl", "usr/local/bin/ctl")
        changes = ("--change=ENV PATH=/usr/local/bin", '--change=ENTRYPOINT ["/usr/local/bin/ctl"]')
        docker.call("import", *changes, tmp_path / "files.tar", tag := f"monok8s.invalid/node-control:stand-in-{OTHER}")
        real = nodecontrol.files_of
        monkeypatch.setattr(nodecontrol, "files_of", lambda one: Build("", tag, {}) if one == OTHER else real(one))


def manifest_list(registry, tag):
    headers = {
        "Accept": "application/vnd.docker.distribution.manifest.list.v2+json",
        "Authorization": "Basic " + base64.b64encode(f"{USER}:{PASSWORD}".encode()).decode(),
    }
    request = urllib.request.Request(f"http://{registry}/v2/team/node-control/manifests/{tag}", headers=headers)
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request) as answer:
        return answer.headers["Docker-Content-Digest"], json.load(answer)["manifests"]


@pytest.mark.usefixtures("other_half")
def test_one_name_serves_both_architectures(registry, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(sources.ROOT / "image/build")
    image = nodecontrol.name(f"{registry}/team", "one")
    with pytest.raises(Failure, match=f"run `docker login {registry}`"):
        nodecontrol.push(image)
    docker.call("login", f"--username={USER}", "--password-stdin", registry, stdin=PASSWORD.encode())
    pushed = nodecontrol.push(image)
    digest, entries = manifest_list(registry, "one")
    assert pushed == f"{image}@{digest}" == nodecontrol.push(image)
    assert [entry["platform"] for entry in entries] == [
        {"architecture": one, "os": "linux"} for one in nodecontrol.ARCHITECTURES
    ]

    docker.call("rmi", *(f"{image}-{one}" for one in nodecontrol.ARCHITECTURES))
    for architecture in (OTHER, OWN):
        docker.call("pull", f"--platform=linux/{architecture}", image)
        container = docker.call("create", "--network=none", f"--platform=linux/{architecture}", image)
        docker.call("cp", f"{container}:/usr", tmp_path / architecture)
        docker.call("rm", container)
        assert (tmp_path / architecture / "local/bin/ctl").exists()
        importlib.import_module("architecture").require(tmp_path / architecture, architecture)
    run = ("run", "--rm", "--network=none")
    assert docker.call(*run, image, "--help").startswith("usage: ctl")
    tools = "busybox ls /usr/bin/fw_printenv /usr/bin/fw_setenv && busybox grep -c BEGIN $SSL_CERT_FILE"
    assert int(docker.call(*run, "--entrypoint=busybox", image, "sh", "-c", tools).split()[-1]) > 50
