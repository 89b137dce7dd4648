"""A trial that would start a new minor of etcd."""

import pytest
import yaml
from msgspec.structs import replace

from monok8s.base import files, paths
from monok8s.base.errors import Failure
from monok8s.cluster import apiserver, kubeadm
from monok8s.etcd import client as etcd
from monok8s.model.release import Image
from monok8s.model.slot import Slot
from monok8s.system import services
from monok8s.upgrade.host import checkpoint, journal, trial
from monok8s.upgrade.rules.journal import Journal, Stage
from unit.node.rig import NEW, OLD


class Started(Exception):
    pass


@pytest.fixture
def start(rig, monkeypatch):
    def renew(*_):
        raise Started

    def start(running, configured, several):
        hop = Journal(stage=Stage.TRIAL, attempt="a", release=NEW, slot=Slot.A, from_release=OLD)
        monkeypatch.setattr(journal, "at", lambda *_: hop)
        files.write(etcd.MANIFEST, yaml.safe_dump({"spec": {"containers": [{"image": f"etcd:{running}"}]}}))
        files.write(paths.SAVED_CONFIGURATION, yaml.safe_dump({"etcd": {"local": {"imageTag": configured}}}))
        if several:
            files.write(paths.SEVERAL_MEMBERS, "")
        tags = {"etcd": "3.6.14-0", "coredns": "v1.12.1"}
        images = {name: Image(name=f"{name}:{tag}", content_name="", archive="") for name, tag in tags.items()}
        machine = rig.machine
        release = replace(machine.release, images=images)
        trial.start_new_control_plane(type(machine)(machine.config, release, machine.slot, machine.boot_id))

    monkeypatch.setattr(kubeadm, "renew_certificates", renew)
    monkeypatch.setattr(checkpoint, "save_etcd", lambda: None)
    return start


def test_a_member_that_is_too_old_fails_before_anything_is_changed(start):
    with pytest.raises(Failure, match=r"runs etcd 3\.5\.24, and several members need 3\.5\.26"):
        start("3.5.24-0", "3.5.24-0", several=True)
    assert (etcd.manifest_tag(), paths.NEW_ETCD_MINOR.exists()) == ("3.5.24-0", False)


@pytest.mark.parametrize(
    ("running", "configured", "several"),
    [("3.5.26-0", "3.5.26-0", True), ("3.5.24-0", "3.6.5-0", True), ("3.5.24-0", "3.5.24-0", False)],
    ids=["new-enough", "another-has-moved", "alone"],
)
def test_any_other_goes_on(start, running, configured, several):
    with pytest.raises(Started):
        start(running, configured, several)


def test_clients_are_held_back_from_an_api_server_that_starts_after_the_kubelet(start, rig, monkeypatch):
    for name in ("renew_certificates", "write_etcd_manifest"):
        monkeypatch.setattr(kubeadm, name, lambda *_: None)
    monkeypatch.setattr(journal, "update", lambda **_: None)
    monkeypatch.setattr(trial, "_wait_for", lambda _: None)
    monkeypatch.setattr(services, "start", rig.done.append)
    monkeypatch.setattr(apiserver, "hold_clients", lambda _: rig.done.append("held"))
    monkeypatch.setattr(kubeadm, "write_control_plane_manifests", lambda *_: rig.done.append("kube-apiserver"))
    start("3.5.26-0", "3.5.26-0", several=False)
    assert rig.done == ["kubelet", "held", "kube-apiserver"]
