"""Which phases of `kubeadm upgrade` run before the commit, and which after it."""

from types import SimpleNamespace

import pytest

from monok8s.base import files, paths
from monok8s.base.errors import Failure
from monok8s.cluster import kubeadm
from monok8s.cluster.rules.membership import Membership
from monok8s.system import services
from unit.node.rig import NEW, OLD, move_paths

MACHINE = SimpleNamespace(
    config=SimpleNamespace(is_control_plane=True), release=SimpleNamespace(id=NEW, version="v1.34.3")
)


@pytest.fixture
def calls(monkeypatch, tmp_path):
    move_paths(monkeypatch, tmp_path)
    paths.RUN.mkdir(parents=True)
    files.save(paths.MEMBERSHIP, Membership(role="control-plane", kubeadm_release=OLD))
    seen = []
    monkeypatch.setattr(kubeadm, "_kubeadm_as_node", lambda _, *arguments: seen.append(" ".join(arguments)))
    monkeypatch.setattr(kubeadm, "configuration_of_node", lambda _: {})
    monkeypatch.setattr(kubeadm, "upload_configuration", lambda *_: None)
    monkeypatch.setattr(kubeadm.os, "sync", lambda: None)
    monkeypatch.setattr(services, "restart", lambda _: None)
    return seen


def test_the_roles_are_upgraded_once(calls):
    kubeadm.upgrade_roles(MACHINE)
    kubeadm.finish_upgrade(MACHINE)
    before, after = calls
    assert before == "upgrade apply phase bootstrap-token v1.34.3"
    assert "bootstrap-token" in after.partition("--skip-phases=")[2].split(",")


def test_a_failure_before_the_commit_leaves_them_for_after_it(calls, monkeypatch):
    def fail(*_):
        raise Failure("the API does not answer")

    with monkeypatch.context() as failing:
        failing.setattr(kubeadm, "_kubeadm_as_node", fail)
        kubeadm.upgrade_roles(MACHINE)
    kubeadm.finish_upgrade(MACHINE)
    assert calls == ["upgrade apply v1.34.3 --yes --skip-phases=preflight,control-plane,addon,upload-config/kubeadm"]


def test_another_release_of_the_same_kubernetes_runs_no_phase(calls):
    files.save(paths.MEMBERSHIP, Membership(role="control-plane", kubeadm_release="v1.34.3+22222222"))
    kubeadm.upgrade_roles(MACHINE)
    kubeadm.finish_upgrade(MACHINE)
    assert calls == []
    assert kubeadm.membership().kubeadm_release == NEW
