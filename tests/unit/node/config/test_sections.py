"""One suite for every section: apply, rollback, a power cut in the trial, and drift."""

from collections.abc import Callable
from typing import NamedTuple

import pytest
from msgspec.structs import replace

from monok8s.base import documents, files, paths
from monok8s.base.errors import Failure
from monok8s.config import localdns, nodespec, rendering, vitals
from monok8s.config.rules.changes import Profile, management_of
from monok8s.config.rules.localdns import FOR_NODE, LocalDNS
from monok8s.config.rules.settings import Settings
from monok8s.config.rules.spec import NodeSpec, ReleaseKey, Update
from monok8s.config.sections import SECTIONS, describe
from monok8s.etcd.rules.backups import Schedule
from monok8s.model import names
from monok8s.release.rules.manifest import Catalog, CatalogEntry
from monok8s.system.machine import change_cluster_env, own_config
from unit.node.config.fake import MACHINE, OWN_KEY, Node
from unit.node.rig import NEW, PowerCut

HASH = "$6$salt$" + "a" * 86
KEY = "ssh-ed25519 bmV3"
LOGIN = {"accessKeyId": "id", "secretAccessKey": "secret"}
MANAGEMENT = management_of(MACHINE.config)


def holds(file, text):
    return file.exists() and text in file.read_text()


class Case(NamedTuple):
    update: Update
    preview: str
    is_in_force: Callable[[Node], bool]
    # None where nothing can drift, or nothing repairs it.
    disturb: Callable[[Node], object] | None = None


CASES = {
    "consolePasswordHash": Case(
        Update(profile=Profile(console_password_hash=HASH)),
        'consolePasswordHash: unset to "[secret]"',
        lambda _: holds(paths.SHADOW, HASH),
        lambda _: paths.SHADOW.write_text("root::1::::::\n"),
    ),
    "ntp": Case(
        Update(profile=Profile(ntp=("192.0.2.123",))),
        'ntp: unset to ["192.0.2.123"] (restarts chrony)',
        lambda node: "192.0.2.123" in (node.chrony or "") and holds(paths.CHRONY_CONF, "192.0.2.123"),
        lambda _: paths.CHRONY_CONF.write_text("server other\n"),
    ),
    "host.sysctls": Case(
        Update(settings=Settings(host={"sysctls": {"vm.max_map_count": "262144"}})),
        'host.sysctls["vm.max_map_count"]: unset to "262144"',
        lambda _: holds(paths.SYSCTL / "vm/max_map_count", "262144"),
        lambda _: (paths.SYSCTL / "vm/max_map_count").write_text("1\n"),
    ),
    "host.files": Case(
        Update(settings=Settings(host={"files": {"/etc/motd": {"content": "hello\n"}}})),
        'host.files["/etc/motd"]: unset to "6 bytes, sha256 5891b5"',
        lambda node: holds(node.root / "etc/motd", "hello"),
        lambda node: (node.root / "etc/motd").chmod(0o666),
    ),
    "host.kernelModules": Case(
        Update(settings=Settings(host={"kernelModules": ["nfs"]})),
        'host.kernelModules: unset to ["nfs"]',
        lambda _: (paths.SYS / "module/nfs").exists(),
        lambda _: (paths.SYS / "module/nfs").rmdir(),
    ),
    "host.services": Case(
        Update(settings=Settings(host={"services": {"a": {"command": ["/bin/sleep"]}}})),
        'host.services.a.command: unset to ["/bin/sleep"] (starts the service a)',
        lambda node: "host-a" in node.running,
        lambda node: node.running.remove("host-a"),
    ),
    "registries": Case(
        Update(settings=Settings(registries={"docker.io": {"mirrors": ["https://m.test"]}})),
        'registries["docker.io"].mirrors: unset to ["https://m.test"] (restarts the container runtime, and no pod)',
        lambda node: holds(node.root / "etc/containerd/certs.d/docker.io/hosts.toml", "m.test"),
        lambda node: (node.root / "etc/containerd/certs.d/docker.io/hosts.toml").unlink(),
    ),
    "certSANs": Case(
        Update(settings=Settings(scheduler={"extraArgs": {"v": "4"}})),
        'scheduler.extraArgs.v: unset to "4" (restarts the static pod kube-scheduler, and the kubelet)',
        lambda node: node.control_plane.flags("kube-scheduler").get("v") == "4",
        lambda node: node.control_plane.edit("kube-scheduler", {"v": "5"}),
    ),
    "address": Case(
        Update(management=replace(MANAGEMENT, gateway="10.0.0.1")),
        'gateway: unset to "10.0.0.1"',
        lambda node: node.host.management.gateway == "10.0.0.1",
    ),
    "links": Case(
        Update(settings=Settings(links={"eth0": {"mtu": 1400}})),
        "links.eth0.mtu: unset to 1400",
        lambda node: node.host.mtu == 1400,
        lambda node: setattr(node.host, "mtu", 1500),
    ),
    "volumes": Case(
        Update(settings=Settings(volumes={"media": {"disk": "S1"}})),
        'volumes.media.disk: unset to "S1" (formats a blank disk, and mounts it at /var/mnt/media)',
        lambda node: node.host.mounted == {"media"},
        lambda node: node.host.mounted.clear(),
    ),
    "kubeProxy": Case(
        Update(settings=Settings(kube_proxy={"mode": "nftables"})),
        'kubeProxy.mode: unset to "nftables" (restarts kube-proxy on every node)',
        lambda node: node.host.proxy.mode == "nftables",
    ),
    "backupStorage": Case(
        Update(settings=Settings(backup_storage={"url": "https://s3.test/b"}, backup_credentials=LOGIN)),
        'backupStorage.url: unset to "https://s3.test/b"',
        lambda _: bool(nodespec.running().in_force.backup_storage),
    ),
    "localDNS": Case(
        Update(settings=Settings(local_dns=LocalDNS())),
        "localDNS: unset to true (restarts LocalDNS and the kubelet)",
        lambda _: holds(rendering.RESOLV_CONF, FOR_NODE) and holds(localdns.COREFILE, FOR_NODE),
        lambda _: localdns.COREFILE.write_text("junk"),
    ),
    "dns": Case(
        Update(profile=Profile(dns=("192.0.2.53",))),
        'dns: unset to ["192.0.2.53"]',
        lambda _: holds(rendering.RESOLV_CONF, "192.0.2.53"),
        lambda _: rendering.RESOLV_CONF.unlink(),
    ),
    "kubelet": Case(
        Update(settings=Settings(kubelet={"maxPods": 50})),
        "kubelet.maxPods: unset to 50 (restarts the kubelet)",
        lambda node: "maxPods" in node.kubelet and holds(node.drop_in, "maxPods"),
        lambda node: node.drop_in.unlink(),
    ),
    "labels": Case(
        Update(profile=Profile(labels={"rack": "7"})),
        'labels.rack: unset to "7"',
        lambda node: node.metadata["labels"] == {"by-hand": "1", "rack": "7"},
        lambda node: node.metadata["labels"].update(rack="8"),
    ),
    "authorizedKeys": Case(
        Update(profile=Profile(authorized_keys=(KEY,))),
        f'authorizedKeys: unset to ["{KEY}"]',
        lambda _: paths.AUTHORIZED_KEYS.read_text() == f"{OWN_KEY}\n{KEY}\n",
    ),
    "backups": Case(
        Update(profile=Profile(backups=Schedule(keep=2))),
        "backups.keep: unset to 2",
        lambda _: holds(paths.BACKUP_SCHEDULE, '"keep":2'),
    ),
    "releaseKey": Case(
        Update(release_key=ReleaseKey(public=KEY)),
        f'releaseKey: "" to "{KEY}"',
        lambda _: holds(paths.RELEASE_KEY, KEY),
    ),
}
every_section = pytest.mark.parametrize(
    "case", [CASES[section.name] for section in SECTIONS], ids=[s.name for s in SECTIONS]
)


@pytest.fixture
def node(monkeypatch, tmp_path):
    def prepare(settings, _):
        files.save(localdns.LAUNCH, localdns.Launch(settings=settings, program="coredns", version="v1.12.1", rules=""))

    monkeypatch.setattr(localdns, "prepare", prepare)
    monkeypatch.setattr(localdns, "check", lambda *_: ("coredns", "v1.12.1"))
    monkeypatch.setattr(localdns, "serve", lambda anew: None)
    monkeypatch.setattr(localdns, "drift", list)
    monkeypatch.setattr(localdns, "remove", lambda: localdns.LAUNCH.unlink())
    return Node(monkeypatch, tmp_path)


def end_trial_with(monkeypatch, error):
    """Adds a last section that changes along with any other, and raises once."""
    errors = [error]

    class Last(nodespec.Section):
        keys = {"last": None}

        def differs(self, before, after):
            return True

        def apply(self, machine, spec, before):
            if errors:
                raise errors.pop()

    monkeypatch.setattr(nodespec, "SECTIONS", (*SECTIONS, Last()))


@every_section
def test_a_change_is_previewed_applied_and_kept_through_a_boot(node, case):
    before = NodeSpec(management=MANAGEMENT)
    lines = describe(before.public, case.update.over(before).public)
    assert [line for line in lines if not line.startswith("backupCredentials")] == [case.preview]
    assert not case.is_in_force(node)
    nodespec.apply(MACHINE, case.update)
    assert case.is_in_force(node)
    node.boot()
    status, written = nodespec.status(MACHINE), node.written()
    assert (case.is_in_force(node), status.drift, status.fault) == (True, (), "")
    nodespec.apply(MACHINE, case.update)
    nodespec.tend(MACHINE, retry=True)
    assert node.written() == written


@every_section
def test_a_change_is_undone_by_the_earlier_spec(node, case):
    nodespec.apply(MACHINE, case.update)
    old_key = ReleaseKey(public="ssh-ed25519 b2xk")
    nodespec.apply(MACHINE, Update(settings=Settings(), profile=Profile(), management=MANAGEMENT, release_key=old_key))
    assert (case.is_in_force(node), nodespec.status(MACHINE).drift) == (False, ())
    assert (node.metadata["labels"], paths.AUTHORIZED_KEYS.read_text()) == ({"by-hand": "1"}, f"{OWN_KEY}\n")


@every_section
def test_a_failed_trial_is_rolled_back(node, case, monkeypatch):
    before = nodespec.status(MACHINE).spec
    end_trial_with(monkeypatch, Failure("it broke"))
    with pytest.raises(Failure, match="rolled back, since it broke"):
        nodespec.apply(MACHINE, case.update)
    status = nodespec.status(MACHINE)
    assert (case.is_in_force(node), status.spec, status.drift, status.fault) == (False, before, (), "")


@every_section
@pytest.mark.parametrize("then", [Node.boot, lambda _: nodespec.tend(MACHINE)], ids=["power cut", "kill"])
def test_what_was_only_tried_does_not_survive(node, case, then, monkeypatch):
    before = nodespec.status(MACHINE).spec
    end_trial_with(monkeypatch, PowerCut())
    with pytest.raises(PowerCut):
        nodespec.apply(MACHINE, case.update)
    assert case.is_in_force(node) == next(each.has_trial for each in SECTIONS if CASES[each.name] is case)
    then(node)
    status = nodespec.status(MACHINE)
    assert (case.is_in_force(node), status.spec, status.trying) == (False, before, False)
    assert "cut short" in status.history.taken_back


@pytest.mark.parametrize("name", [name for name, case in CASES.items() if case.disturb])
def test_drift_is_reported_and_repaired(node, name):
    nodespec.apply(MACHINE, CASES[name].update)
    CASES[name].disturb(node)
    (drift,) = nodespec.status(MACHINE).drift
    nodespec.tend(MACHINE)
    status = nodespec.status(MACHINE)
    assert (CASES[name].is_in_force(node), status.drift) == (True, ())
    assert [repair.what for repair in status.history.repairs] == [drift]


def test_an_edit_of_a_stored_form_is_the_new_spec(node):
    change_cluster_env({"MKS_DNS_NAMESERVERS": "192.0.2.53", "MKS_NODE_LABELS": "rack=7"})
    files.write(paths.AUTHORIZED_KEYS, f"{OWN_KEY}\n{KEY}\n", 0o600)
    files.save(paths.BACKUP_SCHEDULE, Schedule(keep=2))
    nodespec.tend(MACHINE)
    nodespec.apply(MACHINE, CASES["kubelet"].update)
    assert all(CASES[name].is_in_force(node) for name in ("dns", "labels", "authorizedKeys", "backups"))
    assert (own_config().node_labels, node.pods_resolv_conf) == ({"rack": "7"}, "nameserver 192.0.2.53\n")


def test_a_file_that_ctl_init_was_given_is_no_drift(node):
    config = replace(MACHINE.config, network=replace(MACHINE.config.network, dns_nameservers=("192.0.2.53",)))
    nodespec.bring_up(MACHINE._replace(config=config))
    nodespec.stand_in(config)
    nodespec.tend(MACHINE)
    assert CASES["dns"].is_in_force(node)


def test_only_a_change_of_the_kubelet_waits_for_it(node):
    profile = Profile(labels={"a": "b"}, dns=("192.0.2.53",), ntp=("t",), authorized_keys=(KEY,))
    nodespec.apply(MACHINE, Update(profile=profile))
    assert (node.now, len(node.started_with)) == (0, 1)
    nodespec.apply(MACHINE, CASES["kubelet"].update)
    assert node.now >= vitals.STEADY


def test_silent_name_servers_are_rolled_back_only_if_the_earlier_ones_answered(node):
    nodespec.apply(MACHINE, CASES["dns"].update)
    node.answering = {"192.0.2.53"}
    with pytest.raises(Failure, match="rolled back, since the node's DNS does not answer"):
        nodespec.apply(MACHINE, Update(profile=Profile(dns=("192.0.2.54",))))
    assert rendering.RESOLV_CONF.read_text() == node.pods_resolv_conf == "nameserver 192.0.2.53\n"
    assert own_config().network.dns_nameservers == ("192.0.2.53",)


def test_the_api_is_asked_only_for_labels_and_its_absence_is_no_drift(node):
    reads = node.api_reads
    nodespec.tend(MACHINE)
    assert node.api_reads == reads
    nodespec.apply(MACHINE, CASES["labels"].update)
    node.metadata = None
    node.boot()
    assert (nodespec.status(MACHINE).drift, nodespec.status(MACHINE).fault) == ((), "")


def test_a_release_key_comes_with_its_signatures_even_before_ctl_init(node):
    nodespec.RUNNING.unlink()
    files.save(paths.REPOSITORY / names.CATALOG, Catalog(releases=(CatalogEntry(id=NEW, board="lab", url="v1"),)))
    with pytest.raises(Failure, match="not an OpenSSH public key"):
        nodespec.apply(MACHINE, Update(release_key=ReleaseKey(public="")))
    update = Update(release_key=ReleaseKey(public=KEY, signatures={"v1": b"signed", "../v2": b"stray"}))
    nodespec.apply(MACHINE, documents.decode(documents.encode(update), Update, "the request"))
    assert [file.read_bytes() for file in node.root.rglob(names.SIGNATURE)] == [b"signed"]
    assert paths.RELEASE_KEY.read_text() == f"{KEY}\n"


def test_a_profile_replaces_a_damaged_schedule(node):
    files.write(paths.BACKUP_SCHEDULE, "junk")
    nodespec.apply(MACHINE, Update(profile=Profile()))
    assert files.load(paths.BACKUP_SCHEDULE, Schedule) == Schedule()
