"""A snapshot's way off its control plane, with the real age, OpenSSL and MinIO."""

import json
import socket
import subprocess
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from io import BytesIO

import msgspec
import pytest
from msgspec.structs import replace

from monok8s.base import files, http, paths
from monok8s.base.errors import Failure
from monok8s.base.retry import wait
from monok8s.cluster import certificates, cms
from monok8s.cluster.kubelet_recovery import ControlPlanes
from monok8s.config.rules.settings import Settings
from monok8s.config.rules.spec import NodeSpec
from monok8s.config.sections import backupstorage
from monok8s.etcd import s3, sealed
from monok8s.etcd.rules import copies
from monok8s.etcd.rules.s3 import Credentials, Storage
from monok8s.model import names
from monok8s.release import snapshotcopy
from monok8s.system import space
from monok8s_pulumi.device import backupfile
from support.pki import Pair
from tools.testing import servers
from unit.node.config.fake import MACHINE
from unit.node.rig import NEW, OLD, move_paths
from unit.workstation.fakes import KEYS

NAME = "20260101T000000Z-scheduled-v1.34.3"
WORKER = MACHINE._replace(config=replace(MACHINE.config, node_name="w1"))


def node(name, *, ready=True, release=NEW, stack=""):
    labels = {names.STACK_LABEL: stack} | ({names.CONTROL_PLANE_LABEL: ""} if name.startswith("cp") else {})
    annotations = {names.RELEASE_ANNOTATION: release, names.AUTHENTICATES_ANNOTATION: NEW}
    status = {"conditions": [{"type": "Ready", "status": str(ready)}]}
    return {"metadata": {"name": name, "labels": labels, "annotations": annotations}, "status": status}


@pytest.fixture
def authority(monkeypatch, tmp_path):
    """A control plane with one snapshot."""
    move_paths(monkeypatch, tmp_path)
    monkeypatch.setenv("PATH", str(servers.program("openssl").parent), prepend=":")
    monkeypatch.setattr(space, "require_free", lambda *_: None)
    files.write(paths.AUTHORIZED_KEYS, f"{KEYS.access.public}\n")
    files.write(paths.BACKUPS / f"{NAME}.db", b"precious" * 20000)
    for directory in (paths.RUN, paths.STATE):
        directory.mkdir(parents=True)
    return Pair("CN=kubernetes").save(paths.PKI / "ca")


@pytest.fixture
def fetch(authority, monkeypatch, tmp_path):
    monkeypatch.setattr(snapshotcopy.kubectl, "as_admin", lambda *_: json.dumps({"items": [node("cp1"), node("w1")]}))
    monkeypatch.setattr(snapshotcopy.services, "start", lambda _: None)
    snapshotcopy.offer(MACHINE)
    monkeypatch.setattr(paths, "BACKUPS", tmp_path / "of-the-worker")
    files.save(paths.CONTROL_PLANES, ControlPlanes(addresses=("127.0.0.1",)))
    (tmp_path / copies.PLACE).symlink_to(paths.SEALED)
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path)) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield lambda machine=WORKER: snapshotcopy.Keeper().fetch(machine, server.server_port)
        server.shutdown()


@pytest.mark.parametrize(
    ("nodes", "keeper"),
    [
        ([node("w2"), node("w1")], "w1"),
        ([node("w1", ready=False), node("w2")], "w2"),
        ([node("w1", release=OLD), node("w2", stack="other")], ""),
        ([node("cp2"), node("w1")], ""),
    ],
)
def test_the_first_able_worker_keeps_the_copy_of_a_lone_control_plane(nodes, keeper):
    assert copies.keeper([node("cp1"), *nodes], "") == keeper


def test_only_that_worker_fetches_it_and_only_the_stack_opens_it(fetch, authority):
    fetch(MACHINE)
    assert sealed.held() is None
    files.write(paths.BACKUPS / "20250101T000000Z-scheduled-v1.34.3.backup", "earlier")
    fetch()
    (copy,) = paths.BACKUPS.iterdir()
    assert (sealed.held().name, b"precious" in copy.read_bytes()) == (f"{NAME}.db", False)
    backup = backupfile.opened(copy.read_bytes(), KEYS.rotated().rotated(), "it")
    assert backup.snapshot == b"precious" * 20000
    assert [backupfile.has_key_of(backup, ca.pem.decode()) for ca in (authority, Pair("CN=other"))] == [True, False]


def test_a_changed_file_or_an_offer_that_a_node_has_signed_replaces_no_copy(fetch, authority):
    files.write(earlier := paths.BACKUPS / "20250101T000000Z-scheduled-v1.34.3.backup", "earlier")
    (file := paths.SEALED / f"{NAME}.backup").write_bytes(bytes(file.stat().st_size))
    with pytest.raises(Failure, match="is not the backup that was offered"):
        fetch()
    offered = cms.verified((paths.SEALED / copies.OFFER).read_bytes())
    Pair("CN=system:node:w2", authority).save(paths.PKI / "ca")
    files.write(paths.SEALED / copies.OFFER, cms.sign(offered))
    authority.save(paths.PKI / "ca")
    with pytest.raises(Failure, match="CA has not signed"):
        fetch()
    assert list(paths.BACKUPS.iterdir()) == [earlier]


def test_only_the_cas_key_opens_what_is_encrypted_for_it(authority):
    message = cms.encrypt("a key\n")
    assert cms.decrypt(message) == "a key\n"
    Pair("CN=kubernetes").save(paths.PKI / "ca")
    with pytest.raises(Failure):
        cms.decrypt(message)


def test_a_certificate_gains_names_and_keeps_its_key(authority):
    pair = Pair("CN=kube-apiserver", authority, addresses=["10.0.0.1", "fd00::1"]).save(paths.PKI / "apiserver")
    certificates.add_names("apiserver", ["10.0.0.9", "k8s.test"])
    assert certificates.names_in("apiserver") == ["localhost", "k8s.test", "10.0.0.1", "fd00::1", "10.0.0.9"]
    assert certificates.key_digest(certificates.pem_in(paths.PKI / "apiserver.crt")) == certificates.key_digest(
        pair.pem
    )


@pytest.mark.slow
def test_a_real_s3_server_takes_the_backup_and_names_a_wrong_key(authority, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = "127.0.0.1:{}".format(*free.getsockname()[1:])
    login = {"accessKeyId": "backups", "secretAccessKey": "a/secret+key"}
    variables = {"MINIO_ROOT_USER": "backups", "MINIO_ROOT_PASSWORD": "a/secret+key", "HOME": str(tmp_path)}
    variables |= {"MINIO_UPDATE": "off", "MINIO_BROWSER": "off"}
    command = [servers.program("minio"), "server", "--quiet", f"--address={address}", tmp_path / "s3"]
    with subprocess.Popen(command, env=variables) as server:
        try:
            wait(lambda: http.fetch(f"http://{address}/minio/health/cluster").decode(), 60, quiet=True)
            s3.put(Storage(url=f"http://{address}"), msgspec.convert(login, Credentials), "bucket", BytesIO())
            settings = Settings(backup_storage={"url": f"http://{address}/bucket/site/"}, backup_credentials=login)
            wrong = replace(settings, backup_credentials=login | {"secretAccessKey": "another"})
            with pytest.raises(Failure, match=r"refuses an upload \(SignatureDoesNotMatch: .*; check backupStorage"):
                backupstorage.upload(MACHINE, NodeSpec(settings=wrong))
            backupstorage.upload(MACHINE, NodeSpec(settings=settings))
        finally:
            server.kill()
    # The server has gone, so a second upload would fail.
    backupstorage.upload(MACHINE, NodeSpec(settings=settings))
    (stored,) = (tmp_path / f"s3/bucket/site/monok8s/{NAME}.backup").glob("*/part.1")
    assert stored.read_bytes().endswith(sealed.latest().read_bytes())
