"""Trials and drift on real files. OpenRC, the kubelet and the clock are stood in for; tests/e2e has the real ones."""

import shutil

import pytest

from monok8s.base import files, paths
from monok8s.base.errors import Failure
from monok8s.config import coredns, nodespec, rendering, vitals
from monok8s.config.rules.localdns import LocalDNS
from monok8s.config.rules.localdns import plugins as needed_plugins
from monok8s.config.rules.settings import CredentialProvider, Settings
from monok8s.config.rules.spec import Update
from monok8s.config.sections import resolver
from monok8s.model.release import Image, ReleaseInfo
from monok8s.model.slot import Slot
from monok8s.system import cgroups
from monok8s.upgrade.rules.journal import Journal, Stage
from monok8s_pulumi.build.fetch import oci
from unit.node.config.fake import MACHINE, Node
from unit.node.rig import BOARD, NEW, PowerCut

GOOD, BETTER = Settings(kubelet={"maxPods": 50}), Settings(kubelet={"maxPods": 60})
BAD = Settings(kubelet={"featureGates": {"Bad": True}})


@pytest.fixture
def node(monkeypatch, tmp_path):
    node = Node(monkeypatch, tmp_path)
    nodespec.apply(MACHINE, Update(settings=GOOD))
    return node


def test_settings_that_prove_good_last_through_a_boot(node):
    assert node.now >= vitals.STEADY
    node.boot()
    assert node.kubelet["maxPods"] == 50
    assert nodespec.STORED.stat().st_mode & 0o777 == 0o600


def test_the_same_settings_another_init_and_an_idle_look_write_nothing(node):
    before, starts = node.written(), len(node.started_with)
    nodespec.apply(MACHINE, Update(settings=GOOD))
    resolver.set_resolver(MACHINE)
    nodespec.bring_up(MACHINE)
    nodespec.tend(MACHINE, retry=True)
    assert (node.written(), len(node.started_with)) == (before, starts)


def test_a_boot_leaves_out_a_gate_that_its_kubelet_has_lost(node):
    gates = {"DevicePluginCDIDevices": True, "MemoryQoS": True}
    files.save(nodespec.STORED, nodespec.Order(settings=Settings(kubelet={"featureGates": gates})))
    node.boot()
    assert node.kubelet["featureGates"] == {"MemoryQoS": True}
    assert "kubelet.featureGates.DevicePluginCDIDevices is unknown" in nodespec.status(MACHINE).fault


def test_settings_that_end_the_kubelet_are_rolled_back_with_its_own_words(node):
    with pytest.raises(Failure, match=r"rolled back, since the kubelet exits: .*unrecognized feature gate: Bad"):
        nodespec.apply(MACHINE, Update(settings=BAD))
    status = nodespec.status(MACHINE)
    assert (node.kubelet["maxPods"], status.digest, status.drift) == (50, GOOD.digest, ())
    assert "feature gate" in status.history.taken_back
    nodespec.apply(MACHINE, Update(settings=BETTER))
    assert not nodespec.status(MACHINE).history.taken_back


@pytest.mark.parametrize("then", [Node.boot, lambda _: nodespec.tend(MACHINE)], ids=["power cut", "kill"])
def test_a_trial_that_is_cut_short_is_rolled_back(node, then):
    node.cut = PowerCut
    with pytest.raises(PowerCut):
        nodespec.apply(MACHINE, Update(settings=BETTER))
    assert node.kubelet["maxPods"] == 60
    then(node)
    status = nodespec.status(MACHINE)
    assert (node.kubelet["maxPods"], status.digest, status.trying) == (50, GOOD.digest, False)
    assert "cut short" in status.history.taken_back


def test_no_trial_begins_during_an_upgrade(node):
    files.save(paths.JOURNAL, Journal(stage=Stage.ARMED, attempt="a", release=NEW, slot=Slot.B, from_release=NEW))
    with pytest.raises(Failure, match="once that has ended"):
        nodespec.apply(MACHINE, Update(settings=BETTER))
    assert node.kubelet["maxPods"] == 50


@pytest.mark.parametrize(
    ("edit", "words"),
    [
        (lambda node: node.drop_in.write_text("maxPods: 1"), "50-monok8s.conf was changed"),
        (lambda node: node.drop_in.chmod(0o666), "50-monok8s.conf was changed"),
        (lambda _: shutil.rmtree(rendering.DIRECTORY), "50-monok8s.conf was removed"),
        (lambda _: (rendering.DROP_INS / "99.conf").touch(), "99.conf was added"),
        (lambda _: (rendering.RESOLV_CONF.unlink(), rendering.RESOLV_CONF.mkdir()), "resolv.conf was changed"),
        (lambda _: nodespec.STORED.write_text("{"), "settings.json was changed"),
    ],
)
def test_drift_is_reported_and_repaired_once_no_hold_exists(node, edit, words):
    files.write(paths.HOLD, "")
    edit(node)
    nodespec.tend(MACHINE)
    (drift,) = nodespec.status(MACHINE).drift
    assert drift.endswith(words)
    paths.HOLD.unlink()
    nodespec.tend(MACHINE)
    status = nodespec.status(MACHINE)
    assert (status.drift, [repair.what for repair in status.history.repairs]) == ((), [drift])
    node.boot()
    assert (node.kubelet["maxPods"], nodespec.status(MACHINE).history) == (50, status.history)


def test_a_boot_goes_on_without_a_provider_that_is_gone_and_takes_it_up_again(node):
    program = node.root / "bin/login"
    provider = CredentialProvider(name="login", match_images=("example.com",))
    wanted = Settings(credential_providers=(provider,), credential_provider_dir=str(program.parent))
    with pytest.raises(Failure, match="is no program on the node"):
        nodespec.apply(MACHINE, Update(settings=wanted))
    files.write(program, "", 0o755)
    nodespec.apply(MACHINE, Update(settings=wanted))
    program.unlink()
    node.boot()
    assert not nodespec.running().in_force.credential_providers
    assert "is no program" in nodespec.status(MACHINE).fault
    with pytest.raises(Failure, match="is no program"):
        nodespec.preflight(MACHINE)
    files.write(program, "", 0o755)
    nodespec.tend(MACHINE, retry=True)
    assert (rendering.PROVIDER_CONFIG.stat().st_mode & 0o777, nodespec.status(MACHINE).fault) == (0o600, "")


@pytest.mark.parametrize(
    ("stored", "words"),
    [('{"format": 2}', "has format 2"), ('{"settings": {"localDNS": {"resolvConf": "/absent"}}}', "is no file")],
)
def test_stored_settings_that_cannot_be_had_fail_no_boot_and_are_kept(node, stored, words):
    nodespec.STORED.write_text(stored)
    node.boot()
    nodespec.tend(MACHINE)
    assert words in nodespec.status(MACHINE).fault
    assert ("clusterDNS" in node.kubelet, rendering.RESOLV_CONF.read_text()) == (False, "nameserver 10.0.0.10\n")
    assert nodespec.STORED.read_text() == stored


def test_coredns_is_taken_from_its_image_and_must_have_the_version_and_the_plugins(tmp_path, monkeypatch):
    listed = " ".join(f"dns.{name}" for name in needed_plugins(LocalDNS(metrics=False)))
    files.write(tmp_path / "tree/coredns", f"#!/bin/sh\necho CoreDNS-1.11.3 {listed}\n", 0o755)
    entry = oci.pack(tmp_path / "tree", "example.com/coredns:v1.11.3", "/coredns", "amd64", tmp_path)
    image = Image(name=entry["name"], content_name=entry["contentName"], archive=entry["archive"])
    monkeypatch.setattr(coredns, "SLOT", tmp_path)
    program = coredns.fetch(LocalDNS(), ReleaseInfo(id=NEW, board=BOARD, images={"coredns": image}), tmp_path / "out")
    assert str(coredns.examine(LocalDNS(metrics=False), program)) == "v1.11.3"
    with pytest.raises(Failure, match="lacks the plugins prometheus"):
        coredns.examine(LocalDNS(), program)
    with pytest.raises(Failure, match=r"is v1.11.3 and not v1.12.0"):
        coredns.examine(LocalDNS(version="v1.12.0"), program)


@pytest.mark.parametrize(
    ("mounts", "expected"),
    [
        (["c {}/v2 cgroup2 rw"], {"v2/dns/cpu.max": "50000 100000", "v2/dns/memory.max": "4096"}),
        (
            ["c {}/v2 cgroup2 rw", "c {}/cpu cgroup rw,cpu,cpuacct", "c {}/memory cgroup rw,memory"],
            {"cpu/dns/cpu.cfs_quota_us": "50000", "memory/dns/memory.limit_in_bytes": "4096"},
        ),
    ],
    ids=["v2", "hybrid"],
)
def test_limits_go_where_the_controllers_are(tmp_path, monkeypatch, mounts, expected):
    for folder in ("v2", "cpu", "memory"):
        (tmp_path / folder).mkdir()
    files.write(tmp_path / "mounts", "".join(f"{line.format(tmp_path)} 0 0\n" for line in mounts))
    monkeypatch.setattr(cgroups, "MOUNTS", tmp_path / "mounts")
    cgroups.enter("dns", cpus=0.5, memory=4096)
    assert {name: (tmp_path / name).read_text() for name in expected} == expected
