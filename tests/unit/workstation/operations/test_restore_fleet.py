"""A whole restore on fake nodes. test_restore.py has the part that erases, on the nodes' own code."""

from types import SimpleNamespace

import pytest

from monok8s.base.errors import Failure
from monok8s.config.rules.changes import Profile
from monok8s.etcd.rules.database import Summary
from monok8s.model.slot import Slot
from monok8s.upgrade.rules.journal import Journal, Stage
from monok8s_pulumi.device.backupfile import Backup
from monok8s_pulumi.device.client import NodeClient
from monok8s_pulumi.operations import restore, restoreplan
from monok8s_pulumi.steps import profile
from monok8s_pulumi.steps.requests import ProfileRequest
from unit.workstation.fakes import KEYS, NEW, OLD

CLUSTER = {"kubernetesVersion": "v1.34.3", "controlPlaneEndpoint": ""}


@pytest.fixture
def rebuild(fake, monkeypatch):
    def run(ca=b"ours", *, replacing=True, kube_proxy=True, kept_out=(), etcd=(3, 5), profiles=()):
        backup = Backup(b"snapshot", {"ca.crt": ca})
        plan = restoreplan.Plan(backup, Summary(7, True, etcd), [CLUSTER], kube_proxy, frozenset(kept_out))
        monkeypatch.setattr(restoreplan, "examine", lambda *_: plan)
        requests = {"flash": [device.order() for device in fake.devices.values()], "profile": profiles}
        stack = SimpleNamespace(
            name="dev",
            keys=KEYS,
            kubeconfig="",
            devices={name: device.flashed for name, device in fake.devices.items()},
            client=lambda name: NodeClient(KEYS, fake[name].host),
            requests=lambda step, _: requests.get(step, []),
            results=lambda _: ["made"],
            setting=lambda _: "",
            objects=list,
            access=lambda _: None,
            endpoint=lambda _: None,
        )
        restore.rebuild(stack, backup, replacing=replacing)
        assert all(device.status.bootstrapped and device.ca == ca for device in fake.devices.values())
        return fake.done

    return run


def test_every_control_plane_is_copied_before_any_is_erased_and_the_workers_keep_running(fake, rebuild):
    fake.form("cp1", "cp2", "w1")
    done = rebuild()
    assert done[:6] == [
        "stage cp1",
        "before-restore cp1",
        "before-restore cp2",
        "abandon cp1",
        "abandon cp2",
        "enrol cp1",
    ]
    assert [step for step in done if step.endswith("w1")] == ["init w1", "enrol w1"]
    assert fake.etcd == {"cp1", "cp2"}


def test_blank_devices_are_flashed_and_need_no_replace(fake, rebuild):
    fake.blank("cp1")
    assert rebuild(replacing=False)[:3] == ["flash cp1", "stage cp1", "enrol cp1"]


def test_a_worker_of_the_replaced_cluster_is_reset_and_joins(fake, rebuild):
    fake.form("cp1", "w1")
    assert rebuild(b"another")[-3:] == ["reset w1", "invite cp1", "enrol w1"]


def test_a_worker_that_joined_after_the_backup_is_rebooted(fake, rebuild):
    fake.form("cp1", "w1")
    del fake.listed["w1"]
    assert "reboot w1" in rebuild()


def test_a_control_plane_that_the_snapshot_keeps_out_does_not_form_the_cluster(fake, rebuild):
    fake.form("cp1", "cp2")
    fake.kept_out = {"cp1"}
    done = rebuild(kept_out=["cp1"])
    assert done[0] == "stage cp2" and done.index("let in cp1") < done.index("enrol cp1")


def test_a_worker_that_is_off_is_named_once_the_others_are_back(fake, rebuild):
    fake.form("cp1", "w1", "w2")
    fake["w1"].system = "off"
    with pytest.raises(Failure, match="the cluster is restored, but not every worker is back: w1 does not answer"):
        rebuild()
    assert fake.done[-1] == "enrol w2"


@pytest.mark.parametrize("name", ["cp1", "w1"])
def test_a_taint_that_was_added_after_the_backup_is_put_back(fake, rebuild, monkeypatch, name):
    fake.form("cp1", "w1")
    # The node's own files have the taint already, so this step would find nothing to change.
    monkeypatch.setattr(profile, "apply", lambda _: "")
    tainted = Profile(taints=("example.com/later=yes:NoSchedule",))
    rebuild(profiles=[ProfileRequest(keys=KEYS, device=fake[name].flashed, profile=tainted, as_flashed=Profile())])
    assert fake.taints == {name: [{"key": "example.com/later", "value": "yes", "effect": "NoSchedule"}]}


def test_a_snapshot_of_a_newer_etcd_is_refused_before_any_change(fake, rebuild):
    fake.form("cp1")
    with pytest.raises(Failure, match=r"the snapshot is of etcd 3\.7.*Nothing was changed"):
        rebuild(etcd=(3, 7))
    assert fake.done == []


def test_if_a_copy_fails_all_are_started_again(fake, rebuild):
    fake.form("cp1", "cp2")
    fake["cp2"].refuses = ("before-restore",)
    with pytest.raises(Failure, match="could not copy etcd on cp2, so nothing was erased"):
        rebuild()
    assert fake["cp1"].is_serving and fake["cp2"].is_serving


def test_each_refusal_comes_before_any_change(fake, rebuild):
    fake.form("cp1", "cp2", protocol=0)
    with pytest.raises(Failure, match=r"cp1 holds a cluster.*add --replace"):
        rebuild(replacing=False)
    with pytest.raises(Failure, match=r"cp1 runs an earlier release.*Nothing was changed"):
        rebuild(kube_proxy=False)
    fake["cp2"].set(hop=Journal(stage=Stage.TRIAL, attempt="1", release=NEW, slot=Slot.B, from_release=OLD))
    with pytest.raises(Failure, match="cp2 is being upgraded"):
        rebuild()
    fake["cp2"].system = "off"
    with pytest.raises(Failure, match=r"cp2 does not answer\. Switch it on"):
        rebuild()
    assert fake.done == []
