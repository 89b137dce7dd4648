"""A restore reads what a real API server has encrypted, with each provider that keeps its key in a file."""

import base64

import pytest
import yaml

from integration.api.servers import Servers
from monok8s.base.errors import Failure
from monok8s.etcd.rules.backups import ControlPlaneFiles
from monok8s.etcd.rules.controlplane_files import Extras, File
from monok8s_pulumi.device.backupfile import Backup
from monok8s_pulumi.kube import removednodes
from monok8s_pulumi.operations.restoreplan import examine
from support import snapshots

PKI, PATH = snapshots.new_pki(), "/etc/kubernetes/pki/encryption.yaml"
PROVIDERS = {"secrets": "secretbox", "configmaps": "aesgcm", "serviceaccounts": "aescbc"}


def configuration(wrong=None):
    def entry(resource, provider):
        secret = base64.b64encode((b"w" if provider == wrong else b"r") * 32).decode()
        return {"resources": [resource], "providers": [{provider: {"keys": [{"name": "key1", "secret": secret}]}}]}

    head = {"apiVersion": "apiserver.config.k8s.io/v1", "kind": "EncryptionConfiguration"}
    return yaml.safe_dump(head | {"resources": [entry(*pair) for pair in PROVIDERS.items()]})


def extras(wrong=None):
    return Extras(files={PATH: File(content=configuration(wrong).encode())}, encryption=PATH)


class Encrypting(Servers):
    def _start(self, name, *flags):
        super()._start(name, *flags, *["--encryption-provider-config=encryption.yaml"] * (name == "kube-apiserver"))


@pytest.fixture(scope="module")
def snapshot(tmp_path_factory):
    started = Encrypting(tmp_path_factory.mktemp("encrypting"))
    (started.folder / "encryption.yaml").write_text(configuration())
    cluster = yaml.safe_dump(snapshots.cluster_configuration(scheduler={"extraArgs": [{"name": "v", "value": "3"}]}))
    objects = {
        ("configmaps", "kubeadm-config"): {"data": {"ClusterConfiguration": cluster}},
        ("configmaps", "kube-root-ca.crt"): {"data": {"ca.crt": PKI["ca.crt"].decode()}},
        ("secrets", "kept"): {"stringData": {"word": "precious"}},
        ("serviceaccounts", "robot"): {},
    }
    try:
        started.start()
        with started.client() as client:
            for (resource, name), fields in objects.items():
                body = {"metadata": {"name": name}} | fields
                client.http.post(f"/api/v1/namespaces/kube-system/{resource}", json=body).raise_for_status()
            policy, _ = removednodes._objects("cp1")
            client.http.post(removednodes._POLICIES.path, json=policy).raise_for_status()
        return snapshots.save(f"http://127.0.0.1:{started._etcd_port}", started.folder / "snapshot.db")
    finally:
        started.stop()


def test_with_its_key_all_is_read_and_the_restored_api_server_gets_the_key(snapshot):
    assert b"precious" not in snapshot and b"extraArgs" not in snapshot
    contents = examine(Backup(snapshot, PKI, extras())).contents(1)
    (cluster,) = contents.configuration
    assert cluster["scheduler"] == {"extraArgs": [{"name": "v", "value": "3"}]}
    assert cluster["apiServer"] == {"extraArgs": [{"name": "encryption-provider-config", "value": PATH}]}
    assert contents.extras == extras()
    with pytest.raises(Failure, match="another CA"):
        examine(Backup(snapshot, snapshots.new_pki(), extras()))


@pytest.mark.parametrize(("resource", "provider"), PROVIDERS.items())
def test_another_key_of_the_same_name_is_refused(snapshot, resource, provider):
    with pytest.raises(Failure, match=f"no key .* such as '/registry/{resource}/"):
        examine(Backup(snapshot, PKI, extras(wrong=provider)))


def test_a_backup_of_3631a2f_is_refused_unless_a_control_plane_still_has_the_key(snapshot):
    with pytest.raises(Failure, match="put the EncryptionConfiguration of that day in /etc/kubernetes/pki"):
        examine(Backup(snapshot, PKI))
    held = [
        ControlPlaneFiles(pki=PKI, extras=extras("aescbc")),
        ControlPlaneFiles(pki={}, extras=Extras(files=extras().files)),
    ]
    assert examine(Backup(snapshot, PKI), held).extras == extras()


def test_a_control_plane_that_the_snapshot_keeps_out_does_not_form_the_cluster(snapshot):
    plan = examine(Backup(snapshot, PKI, extras()))
    assert plan.founder(["cp1", "cp2"]) == "cp2"
    with pytest.raises(Failure, match="had removed cp1"):
        plan.founder(["cp1"])
