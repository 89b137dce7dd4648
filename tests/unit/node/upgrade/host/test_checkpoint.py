import shutil

import pytest

from monok8s.base import files, paths
from monok8s.base.errors import Failure
from monok8s.etcd import client as etcd
from monok8s.upgrade.host import checkpoint

OLD = {
    "kubernetes/manifests/etcd.yaml": "3.5",
    "kubernetes/manifests/kube-apiserver.yaml": "1.33",
    "kubernetes/pki/ca.key": "key",
    "kubelet/config.yaml": "old",
    "kubelet/pki/client.pem": "old",
    "etcd/member/db": "old",
}
ROTATED = {"kubelet/pki/client.pem": "rotated"}
NEW_ETCD = {"kubernetes/manifests/etcd.yaml": "3.6", "etcd/member/db": "new", "etcd/member/wal": "new"}


def put(root, contents):
    for name, text in contents.items():
        files.write(root / name, text, 0o600)


def contents(root):
    return {str(file.relative_to(root)): file.read_text() for file in root.rglob("*") if file.is_file()}


@pytest.fixture
def node(tmp_path, monkeypatch):
    """A control plane in the middle of a trial with a new etcd minor."""
    root = tmp_path / "node"
    for name in ("KUBERNETES", "KUBELET", "ETCD"):
        monkeypatch.setattr(paths, name, root / name.lower())
    monkeypatch.setattr(paths, "UPGRADE_DIRECTORY", tmp_path / "hop")
    monkeypatch.setattr(etcd, "MANIFEST", root / "kubernetes/manifests/etcd.yaml")
    paths.UPGRADE_DIRECTORY.mkdir()
    put(root, OLD)
    checkpoint.save()
    checkpoint.save_etcd()
    (root / "kubernetes/manifests/kube-apiserver.yaml").unlink()
    added = dict.fromkeys(("kubelet/config.yaml", "kubelet/instance-config.yaml", "kubernetes/new.conf"), "new")
    put(root, ROTATED | NEW_ETCD | added)
    return root


def test_a_rollback_puts_back_all_but_the_kubelets_certificates(node):
    (node / "kubernetes/pki/ca.key").chmod(0o644)
    checkpoint.restore(etcd_served=False)
    assert contents(node) == OLD | ROTATED
    assert (node / "kubernetes/pki/ca.key").stat().st_mode & 0o777 == 0o600


def test_an_etcd_that_has_served_keeps_its_data_and_manifest(node):
    checkpoint.restore(etcd_served=True)
    assert contents(node) == OLD | ROTATED | NEW_ETCD


def test_without_a_copy_etcds_data_is_left_alone(node):
    shutil.rmtree(paths.UPGRADE_DIRECTORY / "etcd")
    checkpoint.restore(etcd_served=False)
    assert contents(node) == OLD | ROTATED | NEW_ETCD | {"kubernetes/manifests/etcd.yaml": "3.5"}


def test_a_second_save_keeps_the_first_copy_of_etcd(node):
    checkpoint.save_etcd()
    assert contents(paths.UPGRADE_DIRECTORY / "etcd") == {"member/db": "old"}


def test_a_restore_that_was_cut_short_is_finished_by_the_next(node):
    def cut(*command, timeout):
        put(command[-1], {"member/db": "o"})
        raise Failure("power cut")

    with pytest.MonkeyPatch.context() as patch, pytest.raises(Failure, match="power cut"):
        patch.setattr(checkpoint, "run", cut)
        checkpoint.restore(etcd_served=False)
    checkpoint.restore(etcd_served=False)
    assert contents(node) == OLD | ROTATED


def test_a_lost_checkpoint_does_not_take_the_clusters_keys_along(node):
    before = contents(node)
    shutil.rmtree(paths.UPGRADE_DIRECTORY)
    checkpoint.restore(etcd_served=False)
    assert contents(node) == before
