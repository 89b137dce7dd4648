"""The workstation's half of a restore against the nodes' own code, cut short at every step.

Stood in for: SSH, the services, kubeadm and etcdutl. tests/e2e/etcd/test_restore_faults.py has the real ones.
"""

import argparse
import io
import shutil
import subprocess
import sys
from contextlib import contextmanager, redirect_stdout
from datetime import UTC, datetime
from itertools import count
from pathlib import Path
from types import SimpleNamespace

import pytest
from msgspec.structs import replace

from monok8s.base import documents, files, paths
from monok8s.base.errors import Failure
from monok8s.base.process import run
from monok8s.base.units import GIB
from monok8s.cli import fleet
from monok8s.cluster import kubeadm, restore, safety_copy
from monok8s.etcd import backups
from monok8s.etcd import client as etcd
from monok8s.etcd.rules import database as etcddb
from monok8s.etcd.rules.controlplane_files import Extras
from monok8s.model.nodeconfig import NodeConfig
from monok8s.model.slot import Slot
from monok8s.observe.status import DeviceStatus
from monok8s.system.machine import Machine
from monok8s_pulumi.device import backupfile
from monok8s_pulumi.device import etcd as etcdnode
from monok8s_pulumi.device.backupfile import Backup
from monok8s_pulumi.device.client import NodeClient
from monok8s_pulumi.device.ssh import Connection, Host
from monok8s_pulumi.operations import backup as command
from monok8s_pulumi.operations import replacement
from monok8s_pulumi.operations.restoreplan import examine
from support import snapshots
from unit.node.cluster.test_kubeadm_files import NETWORK, release
from unit.node.rig import BOARD, move_paths
from unit.workstation.fakes import KEYS, NEW

ORIGINAL, OTHER = snapshots.new_pki(), snapshots.new_pki()
KEY, LAST_WRITE = "/etc/kubernetes/pki/only.key", "/registry/secrets/default/last"
MACHINE = Machine(NodeConfig(network=NETWORK), replace(release(), board=BOARD), Slot.A, "boot")


class Cut(BaseException):
    """The workstation is gone."""


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    with snapshots.running(tmp_path_factory.mktemp("etcd")) as server:
        return SimpleNamespace(
            backup=Backup(server.snapshot(snapshots.cluster(OTHER)), OTHER, Extras()),
            running=server.database(snapshots.cluster(ORIGINAL)),
            stopped=server.database(snapshots.cluster(ORIGINAL) | {LAST_WRITE: b"k8s\0"}),
        )


class Planes:
    """Three control planes, of which cp3 acknowledges a write as it is stopped."""

    def __init__(self, monkeypatch, root, data):
        self.root, self.data, self.steps_left = root, data, None
        self.stopped, self.full, self.bumps = set(), set(), []
        self.old, self.configuration = set(), {}
        self.names = ("cp1", "cp2", "cp3")
        for name in self.names:
            with self.on(name):
                for file, content in ORIGINAL.items():
                    files.write(paths.PKI / file, content)
                files.write(paths.PKI / "only.key", "key")
                files.write(etcd.database(), data.running)
                files.write(paths.MEMBERSHIP, "formed")
                files.write(paths.AUTHORIZED_KEYS, KEYS.access.public)
                files.save(paths.RELEASE, MACHINE.release)
        monkeypatch.setattr(Connection, "run", lambda own, *words, **rest: self.run(own.host.name, *words, **rest))
        monkeypatch.setattr(Machine, "this", lambda: MACHINE)
        monkeypatch.setattr("os.sync", self.step)
        monkeypatch.setattr("os.fsync", lambda _: None)
        monkeypatch.setattr(shutil, "disk_usage", self._usage)
        monkeypatch.setattr(etcd, "unready", lambda: "it has no quorum")
        monkeypatch.setattr(safety_copy, "_stop_control_plane", self._stop)
        monkeypatch.setattr(restore, "run", self._program)
        monkeypatch.setattr(kubeadm, "validate", lambda _: None)
        monkeypatch.setattr(kubeadm, "init_from_data", self._init_on)

    def step(self):
        if self.steps_left is not None:
            self.steps_left -= 1
            if self.steps_left < 0:
                raise Cut

    @contextmanager
    def on(self, name):
        with pytest.MonkeyPatch.context() as patch:
            self.at = name
            move_paths(patch, self.root / name)
            yield

    def _usage(self, path):
        return SimpleNamespace(total=GIB, free=0 if self.at in self.full and path != paths.RUN else GIB)

    def _stop(self):
        if self.at == "cp3" and etcd.database().is_file() and etcd.database().read_bytes() == self.data.running:
            files.write(etcd.database(), self.data.stopped)
        self.stopped.add(self.at)
        self.step()
        return True

    def _program(self, program, *words, timeout):
        if program != "etcdutl":
            return run(program, *words, timeout=timeout)
        self.bumps += [int(word.partition("=")[2]) for word in words if word.startswith("--bump-revision")]
        return files.write(paths.RESTORE / "etcd/member/snap/db", Path(words[2]).read_bytes()[:-32])

    def _init_on(self, _, configuration, place, kube_proxy):
        self.configuration = {document["kind"]: document for document in configuration}
        files.write(paths.MEMBERSHIP, "begun")
        place()
        self.step()
        files.write(paths.MEMBERSHIP, "formed")

    def _abandon(self):
        files.write(paths.MEMBERSHIP, "begun")
        for folder in (paths.KUBERNETES, paths.ETCD):
            shutil.rmtree(folder, ignore_errors=True)
            self.step()
        paths.MEMBERSHIP.unlink()

    def _ctl(self, task, sent):
        with pytest.MonkeyPatch.context() as patch, redirect_stdout(out := io.TextIOWrapper(io.BytesIO())):
            patch.setattr(sys, "stdin", SimpleNamespace(buffer=io.BytesIO(sent)))
            fleet._backup(argparse.Namespace(task=task))
        out.flush()
        return out.buffer.getvalue()

    def run(self, name, *words, request=None, then=(), relay=False):
        self.step()
        with self.on(name):
            match words:
                case ("ctl", "backup", task):
                    return self._ctl(task, documents.encode(request) + b"\n" + b"".join(then))
                case ("ctl", "status"):
                    said = paths.MEMBERSHIP.read_text() if paths.MEMBERSHIP.exists() else ""
                    status = DeviceStatus(
                        release=NEW, member=said == "formed", attempted=bool(said), protocol=int(name not in self.old)
                    )
                    return documents.encode(status)
                case ("ctl", "leave", "abandon"):
                    self._abandon()
                case ("ctl", "enrol"):
                    files.save(paths.ENROLMENT, request)
                    restore.form(MACHINE)
                case ("sh", "-c", script, path, *rest) if "pkill" not in script:
                    own = self.root / name / path.removeprefix(str(self.root / name)).lstrip("/")
                    return subprocess.check_output(["sh", "-c", script, own, *rest])
                case ("cat", path):
                    return (self.root / name / path.lstrip("/")).read_bytes()
                case ("rc-service", "--ifstopped", "bootstrap", "start"):
                    self.stopped.discard(name)
                case _:
                    raise AssertionError(words)
        return b""

    def restore(self, backup=None, steps=None):
        nodes = [NodeClient(KEYS, Host(name=name, address="127.0.0.1")) for name in self.names]
        self.steps_left = steps
        try:
            replacement.replace_etcd(nodes, examine(backup or self.data.backup), "dev")
        finally:
            self.steps_left = None

    def fetch(self, *, stored="", survivor=False):
        """As `monok8s backup` does."""
        devices = {n: SimpleNamespace(host=Host(name=n, address="127.0.0.1"), role="control-plane") for n in self.names}
        self.stack = SimpleNamespace(name="dev", keys=KEYS, devices=devices, control_planes=devices.values())
        self.stack.client = lambda name: NodeClient(KEYS, devices[name].host)
        file = self.root / "fetched"
        file.unlink(missing_ok=True)
        command.write(self.stack, file, stored, survivor=survivor)
        return backupfile.opened(file.read_bytes(), KEYS, "it")

    def copies(self):
        """All that someone could still get at: each node's data with its files, and each stored snapshot."""
        for name in self.names:
            with self.on(name):
                stored = [snapshot.name for snapshot in backups.listed()]
                whole = etcd.database().is_file() and (paths.PKI / "ca.crt").is_file()
            node = NodeClient(KEYS, Host(name=name, address="127.0.0.1"))
            yield from map(node.etcd.fetch, stored)
            yield from [node.etcd.own_data()] if whole else []

    def assert_original_is_recoverable(self):
        with self.on("cp3"):
            acknowledged = self.data.running if "cp3" not in self.stopped else self.data.stopped
        kept = [(copy.snapshot, copy.pki, KEY in copy.extras.files) for copy in self.copies()]
        assert (acknowledged, ORIGINAL, True) in kept


@pytest.fixture
def new_planes(monkeypatch, tmp_path, data):
    # Threads would see each other's paths.
    monkeypatch.setattr(command.controlplanes, "statuses", lambda clients: {c.name: c.status() for c in clients})
    numbers = count()
    return lambda: Planes(monkeypatch, tmp_path / str(next(numbers)), data)


@pytest.mark.slow
def test_cut_short_at_any_step_and_run_again_it_loses_nothing_of_the_original(new_planes):
    for steps in count():
        planes = new_planes()
        try:
            planes.restore(steps=steps)
            break
        except Cut:
            planes.assert_original_is_recoverable()
        planes.restore()
        planes.assert_original_is_recoverable()
        with planes.on("cp1"):
            assert etcd.database().read_bytes() == planes.data.backup.snapshot[:-32]
            assert (paths.PKI / "ca.crt").read_bytes() == OTHER["ca.crt"]
    assert steps > 30


def test_after_two_restores_and_a_prune_the_original_is_fetched_with_its_own_ca_and_key_and_restored(new_planes):
    planes = new_planes()
    for _ in range(2):
        planes.restore()
    with planes.on("cp3"):
        backups._prune()
        name = backups.listed()[0].name
    original = planes.fetch(stored=name)
    assert LAST_WRITE in etcddb.values(original.snapshot) and original.pki == ORIGINAL
    planes.restore(original)
    with planes.on("cp1"):
        assert (paths.PKI / "only.key").read_text() == "key"
        backups._prune()
        assert [snapshot.cause for snapshot in backups.listed()] == ["restore"] * 3


def test_if_one_copy_fails_nothing_is_erased_and_all_run_again(new_planes):
    planes = new_planes()
    planes.full = {"cp3"}
    with pytest.raises(Failure, match="could not copy etcd on cp3, so nothing was erased: the data partition has 0"):
        planes.restore()
    assert planes.stopped == set()
    for name in planes.names:
        with planes.on(name):
            assert (etcd.database().read_bytes(), paths.MEMBERSHIP.read_text()) == (planes.data.running, "formed")


def test_a_database_that_is_damaged_or_gone_does_not_stop_a_restore_and_what_is_left_is_kept(new_planes):
    planes = new_planes()
    with planes.on("cp1"):
        files.write(etcd.database(), "damaged")
    with planes.on("cp2"):
        (paths.ETCD / "member").rename(paths.ETCD / "aside")
    planes.restore()
    for name, (left, content) in {"cp1": ("member", b"damaged"), "cp2": ("aside", planes.data.running)}.items():
        with planes.on(name):
            assert [file.read_bytes() for file in paths.BACKUPS.glob(f"*.etcd/{left}/snap/db")] == [content]
            assert ORIGINAL in [each.pki for each in backups.facts().held]


def test_a_file_that_kubeadms_configuration_names_must_be_there_before_anything_is_erased(new_planes, tmp_path):
    planes, policy = new_planes(), "/etc/kubernetes/pki/audit.yaml"
    values = snapshots.cluster(OTHER, apiServer={"extraArgs": [{"name": "audit-policy-file", "value": policy}]})
    with snapshots.running(tmp_path) as server:
        backup = Backup(server.snapshot(values), OTHER)
    with pytest.raises(Failure, match=f"names {policy}, which the backup lacks. Nothing was changed"):
        planes.restore(backup)
    assert planes.stopped == set()
    with planes.on("cp1"):
        files.write(paths.PKI / "audit.yaml", "policy")
    planes.restore(backup)
    with planes.on("cp1"):
        assert (paths.PKI / "audit.yaml").read_text() == "policy"


def test_the_cluster_is_formed_with_the_flags_of_the_snapshots_kubeadm_config(new_planes, tmp_path):
    planes, scheduler = new_planes(), {"extraArgs": [{"name": "v", "value": "3"}]}
    with snapshots.running(tmp_path) as server:
        backup = Backup(server.snapshot(snapshots.cluster(OTHER, scheduler=scheduler)), OTHER)
    planes.restore(backup)
    assert planes.configuration["ClusterConfiguration"].get("scheduler") == scheduler


def test_the_revision_passes_the_erased_clusters_though_the_clock_is_behind(new_planes, monkeypatch):
    planes = new_planes()
    monkeypatch.setattr(replacement, "datetime", SimpleNamespace(now=lambda _: datetime(2020, 1, 1, tzinfo=UTC)))
    monkeypatch.setattr("monok8s.etcd.rules.backups._MARGIN", 1)
    planes.restore()
    assert etcddb.revision(planes.data.backup.snapshot) + planes.bumps[0] == etcddb.revision(planes.data.running) + 1


def test_a_node_of_3631a2f_is_backed_up_with_its_key_and_copied_to_the_workstation_before_it_is_erased(
    new_planes, monkeypatch, tmp_path
):
    planes = new_planes()
    current = planes.run

    def run(name, *words, **rest):
        if name != "cp3" or words[:3] in (("ctl", "status"), ("ctl", "leave", "abandon")):
            return current(name, *words, **rest)
        match words:
            case ("ctl", "backup", "send"):
                return documents.encode(Backup(planes.data.running, ORIGINAL).contents) + b"\n" + planes.data.running
            case ("ctl", *_):
                raise Failure("cp3: ctl backup: error: argument task: invalid choice")
            case ("find", *_):
                return KEY.encode()
            case ("sh", "-c", etcdnode._STOP):
                with planes.on(name):
                    return planes._stop()
        return current(name, *words, **rest)

    planes.run, planes.old = run, {"cp3"}
    monkeypatch.chdir(tmp_path)
    node = NodeClient(KEYS, Host(name="cp3", address="127.0.0.1"))
    assert command._examined(node, node.etcd.fetch("")).extras.files[KEY].content == b"key"
    planes.restore()
    (file,) = tmp_path.glob("dev-cp3-before-restore-*.backup")
    kept = backupfile.opened(file.read_bytes(), KEYS, "it")
    assert (kept.snapshot, kept.pki, list(kept.extras.files)) == (planes.data.stopped, ORIGINAL, [KEY])


def test_with_no_quorum_the_survivor_that_has_most_gives_its_data_though_its_disk_is_full(new_planes):
    planes = new_planes()
    planes.full = set(planes.names)
    with planes.on("cp2"):
        files.write(etcd.database(), planes.data.stopped)
    with pytest.raises(Failure, match="--survivor takes a member's own data"):
        planes.fetch()
    assert planes.fetch(survivor=True).snapshot == planes.data.stopped


def test_neither_a_stored_snapshot_nor_a_database_that_is_empty_becomes_a_backup(new_planes, tmp_path):
    planes, name = new_planes(), "20200101T000000Z-scheduled-v1.34.0.db"
    with snapshots.running(tmp_path) as server:
        values = {"/registry/namespaces/default": b"k8s\0"}
        snapshot, database = server.snapshot(values), server.database(values)
    for plane in planes.names:
        with planes.on(plane):
            files.write(paths.BACKUPS / name, snapshot)
            files.write(etcd.database(), database)
    with pytest.raises(Failure, match="cp1: the snapshot is empty"):
        planes.fetch(stored=name)
    with pytest.raises(Failure, match="its etcd is empty"):
        planes.fetch(survivor=True)
    assert not (planes.root / "fetched").exists()
