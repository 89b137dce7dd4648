"""A control plane without etcd's data, beside real members. tests/e2e/etcd/test_restore.py has it on a node."""

import json
import shutil
from functools import partial

import pytest

from monok8s.base import files, paths
from monok8s.base.errors import Failure
from monok8s.base.retry import wait
from monok8s.cluster import etcd_recovery, join, kubeadm
from monok8s.cluster.rules.membership import Membership
from monok8s.etcd import backups
from monok8s.etcd import client as etcd
from monok8s.kube import kubectl
from monok8s.model import clusterenv
from monok8s.model.nodeconfig import Network, NodeConfig
from monok8s.model.release import Image, ReleaseInfo
from monok8s.model.slot import Slot
from monok8s.system.machine import Machine
from support.etcd import Members
from unit.node.rig import BOARD, OLD, PowerCut, move_paths

pytestmark = pytest.mark.slow


@pytest.fixture
def start(monkeypatch, tmp_path):
    move_paths(monkeypatch, tmp_path)
    started = []

    def start(count, *, empty=False):
        started.append(members := Members(monkeypatch, tmp_path, count))
        members.form()
        if not empty:
            members.ctl("cp1", "put", etcd.CONFIGURATION_KEY, "kept")
            wait(lambda: None if backups.revision(etcd.database()) else "its database is written", 60, interval=0.05)
        network = Network(hostname="cp1", management_cidr=f"{members.addresses['cp1']}/24")
        config = NodeConfig(network=network, api_server_endpoint="localhost:6443" * (count > 1))
        images = {"coredns": Image(name="coredns:v1", content_name="", archive="")}
        members.machine = Machine(config, ReleaseInfo(id=OLD, board=BOARD, images=images), Slot.A, "boot")
        files.write(paths.CLUSTER_ENV, clusterenv.render(config))
        files.save(paths.MEMBERSHIP, Membership(role="control-plane", kubeadm_release=OLD))
        members.nodes = [
            {"metadata": {"name": name}, "status": {"addresses": [{"type": "InternalIP", "address": address}]}}
            for name, address in members.addresses.items()
        ]
        monkeypatch.setattr(kubectl, "as_admin", lambda *_: json.dumps({"items": members.nodes}))
        return members

    yield start
    for members in started:
        members.stop()


def lose(members, what="member"):
    members.stop("cp1")
    # As an upgrade to 3631a2f left it.
    members.manifest("cp1", "cp1")
    shutil.rmtree(paths.ETCD / what)


@pytest.mark.parametrize("what", ["member", "member/wal", "member/snap"])
def test_a_lone_one_stops_before_etcd_and_names_its_latest_snapshot(start, what):
    members = start(1)
    for name in ("20200101T000000Z-scheduled", "20200102T000000Z-upgrade", "20200103T000000Z-restore"):
        files.write(paths.BACKUPS / f"{name}-v1.34.0.db", "")
    assert etcd_recovery.fault() == ""
    lose(members, what)
    with pytest.raises(
        Failure, match=r"--from 20200102T000000Z-upgrade-v1\.34\.0\.db`, and then `monok8s restore"
    ) as e:
        join.form_or_join(members.machine)
    assert etcd_recovery.fault() == str(e.value)


def test_after_a_boot_etcd_starts_with_its_data_and_never_without(start):
    members = start(1)
    members.stop()
    join.form_or_join(members.machine)
    members.start("cp1")
    wait(lambda: None if etcd.holds_cluster(members.addresses["cp1"]) else "its data", 60)
    members.stop()
    shutil.rmtree(paths.ETCD / "member")
    assert members.start("cp1").wait(60) != 0
    assert etcd_recovery.is_lost()


def test_one_of_three_joins_as_a_new_member_though_its_first_tries_are_cut_short(start, monkeypatch):
    def cut(*_, **__):
        raise PowerCut

    members = start(3)
    peer = members.addresses["cp2"]
    before = {member["name"]: member["ID"] for member in etcd.listed(peer)}
    lose(members)
    for step in ("add", "set_flags"):
        with monkeypatch.context() as patch, pytest.raises(PowerCut):
            patch.setattr(etcd, "forbid_new_cluster", lambda: None)
            patch.setattr(etcd, step, cut)
            wait(partial(etcd_recovery.ensure, members.machine), 60)
    etcd_recovery.ensure(members.machine)
    members.start("cp1")
    wait(lambda: None if "kept" in members.ctl("cp1", "get", etcd.CONFIGURATION_KEY) else "its data", 60)
    after = {member["name"]: member["ID"] for member in etcd.listed(members.addresses["cp1"])}
    assert after.pop("cp1") != before.pop("cp1") and after == before
    wait(etcd_recovery.fault, 60)


def test_one_that_was_restarted_with_no_data_under_its_old_id_is_replaced_too(start, monkeypatch):
    members = start(3)
    members.stop("cp1")
    # A leader that remembers how far cp1 had come.
    for name in ("cp2", "cp3"):
        wait(lambda name=name: members.ctl(name, "put", "key", "value") and None, 60)
    members.start("cp1")
    wait(lambda: None if "value" in members.ctl("cp1", "get", "key") else "it has caught up", 60)
    etcd.forbid_new_cluster()
    members.stop("cp1")
    shutil.rmtree(paths.ETCD / "member")
    assert members.start("cp1").wait(60) != 0
    assert any(paths.ETCD.glob("member/wal/*.wal"))
    monkeypatch.setattr(etcd, "unready", lambda: "it has crashed")
    wait(partial(etcd_recovery.tend, members.machine), 60)
    members.start("cp1")
    wait(lambda: None if "kept" in members.ctl("cp1", "get", etcd.CONFIGURATION_KEY) else "its data", 60)


def test_it_stays_out_of_a_cluster_that_is_empty_or_has_removed_its_node(start):
    members = start(3, empty=True)
    before = etcd.listed(members.addresses["cp2"])
    lose(members)
    wait(lambda: members.ctl("cp3", "get", "key"), 60)
    with pytest.raises(Failure, match=r"has not joined yet: the etcd of \S+ is empty"):
        etcd_recovery.ensure(members.machine)
    members.ctl("cp2", "put", etcd.CONFIGURATION_KEY, "kept")
    del members.nodes[0]
    with pytest.raises(Failure, match="the cluster has no Node cp1"):
        etcd_recovery.ensure(members.machine)
    assert etcd.listed(members.addresses["cp2"]) == before


def test_no_snapshot_of_an_empty_etcd_is_kept(start, monkeypatch):
    members = start(1, empty=True)
    monkeypatch.setattr(etcd, "unready", lambda: None)
    real = etcd.etcdctl
    monkeypatch.setattr(etcd, "etcdctl", lambda *words, **rest: real(*words, **rest | {"at": members.addresses["cp1"]}))
    with pytest.raises(Failure, match="its etcd is empty"):
        backups.take(members.machine, "scheduled")
    assert backups.listed() == []


def test_an_upgrade_keeps_the_members_in_the_manifest_and_forbids_a_new_cluster(start, monkeypatch):
    members = start(1)
    members.addresses["cp2"] = "127.0.0.2"
    members.manifest("cp1", "cp1", "cp2")
    before = etcd.flags()
    paths.RUN.mkdir(parents=True, exist_ok=True)
    monkeypatch.setattr(kubeadm, "run", lambda *_: None)
    monkeypatch.setattr(kubeadm, "_kubeadm", lambda *_: members.manifest("cp1", "cp1"))
    kubeadm.write_etcd_manifest(members.machine, {})
    assert etcd.flags() == before | {"initial-cluster-state": "existing"}


@pytest.mark.parametrize("present", [True, False])
def test_an_upgrade_moves_kube_proxy_only_if_it_is_there(start, monkeypatch, present):
    members, ran = start(1), []
    monkeypatch.setattr(kubectl, "as_admin", lambda _, what, *__: what if present or "proxy" not in what else "")
    monkeypatch.setattr(kubeadm, "_kubeadm", lambda *words: ran.append(words[-1]))
    kubeadm.move_addons(members.machine)
    assert (ran, kubeadm.membership().addons_release) == (["kube-proxy"] * present, OLD)
