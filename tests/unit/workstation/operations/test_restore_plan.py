"""What a restore reads from a snapshot, and refuses, before it touches a node."""

import random
from datetime import UTC, datetime, timedelta

import pytest
import yaml

from monok8s.base.errors import Failure
from monok8s.base.process import run
from monok8s.cluster.rules import kubeadm
from monok8s.cluster.rules import restore as restoreconfig
from monok8s.etcd.rules import backups, controlplane_files
from monok8s.etcd.rules import database as etcddb
from monok8s.etcd.rules.backups import ControlPlaneFiles
from monok8s.etcd.rules.bolt import Damaged
from monok8s.etcd.rules.controlplane_files import Extras, File
from monok8s.model.nodeconfig import NodeConfig
from monok8s.model.versions import Version
from monok8s_pulumi.device.backupfile import Backup
from monok8s_pulumi.operations.restoreplan import examine
from support import snapshots
from tools.testing import servers
from unit.node.cluster.test_kubeadm_files import NETWORK, release

PKI, OTHER_PKI = snapshots.new_pki(), snapshots.new_pki()
COMPONENT_KINDS = ("KubeletConfiguration", "KubeProxyConfiguration")
CLUSTER = snapshots.cluster(PKI)


@pytest.fixture(scope="module")
def etcd(tmp_path_factory):
    with snapshots.running(tmp_path_factory.mktemp("etcd")) as started:
        yield started


def test_a_snapshot_is_read_as_etcd_wrote_it(etcd):
    chance = random.Random(1)
    etcd.snapshot({"/deleted": b"x", "/0": b"earlier"})
    values = {f"/{number}": chance.randbytes(chance.choice((1, 300, 20_000))) for number in range(120)}
    snapshot = etcd.snapshot(values)
    assert etcddb.values(snapshot) == values
    assert etcddb.summary(snapshot) == (etcd.revision, False, (3, 4))


def test_a_damaged_database_is_refused_or_read_and_never_a_traceback(etcd):
    chance, whole, refused = random.Random(2), etcd.database(CLUSTER), 0
    for _ in range(200):
        at = chance.randrange(len(whole) // 4096) * 4096 + chance.randrange(48)
        try:
            etcddb.summary(whole[:at] + chance.randbytes(8) + whole[at + 8 :])
        except Damaged:
            refused += 1
    assert refused
    for cut in (b"", whole[:100], whole[: len(whole) // 2]):
        with pytest.raises(Damaged):
            etcddb.summary(cut)


def test_a_snapshot_that_is_empty_or_damaged_is_refused(etcd):
    good = etcd.snapshot(CLUSTER)
    with pytest.raises(Failure, match="cut off or damaged"):
        examine(Backup(good[:-40] + b"?" + good[-39:], PKI))
    with pytest.raises(Failure, match="the snapshot is empty"):
        examine(Backup(etcd.snapshot({"/registry/namespaces/default": b"k8s\0"}), PKI))


def test_a_snapshot_gets_its_own_ca_or_is_refused(etcd):
    paired_wrongly = Backup(etcd.snapshot(CLUSTER), OTHER_PKI)
    with pytest.raises(Failure, match="another CA"):
        examine(paired_wrongly, [ControlPlaneFiles(pki=OTHER_PKI)])
    own = ControlPlaneFiles(pki=PKI, extras=Extras(files={"/etc/kubernetes/audit.yaml": File(content=b"x")}))
    assert examine(paired_wrongly, [ControlPlaneFiles(pki=OTHER_PKI), own]).backup[1:] == (own.pki, own.extras)


def test_a_snapshot_fits_its_own_minor_and_the_next_with_its_own_networks_and_no_older_etcd(etcd):
    etcd.snapshot(snapshots.cluster(PKI, kubernetesVersion="v1.32.3"))
    plan = examine(Backup(etcd.snapshot(CLUSTER), PKI))
    for version in ("1.34.0", "1.35.3"):
        plan.require_fit(NodeConfig(), Version.parse(version))
    for version in ("1.33.4", "1.36.0"):
        with pytest.raises(Failure, match=r"is of v1\.34\.3"):
            plan.require_fit(NodeConfig(), Version.parse(version))
    with pytest.raises(Failure, match=r"serviceSubnet is 10\.96\.0\.0/12"):
        plan.require_fit(NodeConfig(service_subnet="10.97.0.0/16"), Version.parse("1.34.3"))
    for tag in ("3.4.0-0", "3.5.21-0"):
        plan.require_etcd(tag)
    with pytest.raises(Failure, match=r"is of etcd 3\.4, which this release's etcd v3\.3\.9 cannot open"):
        plan.require_etcd("3.3.9-0")


def documents(plan):
    return restoreconfig.merged(kubeadm.init_documents(NodeConfig(network=NETWORK), release()), plan.kept_configuration)


def test_what_was_added_to_kubeadms_configmaps_is_kept_and_addresses_and_images_are_the_stacks(etcd):
    verbose = [{"name": "v", "value": "3"}]
    values = snapshots.cluster(
        PKI,
        scheduler={"extraArgs": verbose},
        apiServer={"certSANs": ["api"], "extraArgs": {"v": "3", "advertise-address": "192.0.2.1"}},
        etcd={"local": {"extraArgs": verbose, "dataDir": "/elsewhere", "imageTag": "3.4.0"}},
        controlPlaneEndpoint="old:6443",
        imageRepository="registry.example",
    )
    kubelet = {"kind": "KubeletConfiguration", "cgroupDriver": "cgroupfs", "maxPods": 7}
    values |= snapshots.config_map("kube-system/kubelet-config", {"kubelet": yaml.safe_dump(kubelet)})
    values |= snapshots.config_map("kube-system/kube-proxy", {"config.conf": "{kind: KubeProxyConfiguration, mode: x}"})
    plan = examine(Backup(etcd.snapshot(values | {"/registry/namespaces/monok8s-system": b"k8s\0"}), PKI))
    _, cluster, kubelet, proxy = documents(plan)
    assert cluster["scheduler"] == {"extraArgs": verbose}
    assert cluster["apiServer"] == {"certSANs": ["10.1.0.5", "api"], "extraArgs": verbose}
    assert cluster["etcd"] == {"local": {"extraArgs": verbose, "imageTag": "3.6.5-0"}}
    assert (cluster["controlPlaneEndpoint"], cluster.get("imageRepository")) == ("10.1.0.5:6443", None)
    assert (kubelet["maxPods"], proxy["mode"], plan.kube_proxy) == (7, "x", True)
    assert restoreconfig.dropped_flags(plan.configuration[0]) == ["apiServer --advertise-address"]

    del values["/registry/daemonsets/kube-system/kube-proxy"]
    foreign = examine(Backup(etcd.snapshot(values), PKI))
    assert ("maxPods" in documents(foreign)[2], foreign.kube_proxy) == (False, False)


def test_the_real_kubeadm_takes_its_own_configuration_back_with_what_was_added(etcd, tmp_path):
    program = servers.program("kubeadm")
    printed = run(program, "config", "print", "init-defaults", "--component-configs", ",".join(COMPONENT_KINDS))
    stored = {document["kind"]: document for document in yaml.safe_load_all(printed)}
    kubelet, proxy = (stored[kind] for kind in COMPONENT_KINDS)
    added = {"scheduler": {"extraArgs": [{"name": "v", "value": "3"}]}}
    values = snapshots.cluster(PKI, **stored["ClusterConfiguration"] | added)
    values |= snapshots.config_map("kube-system/kube-proxy", {"config.conf": yaml.safe_dump(proxy)})
    kubelet = yaml.safe_dump(kubelet | {"cgroupDriver": "cgroupfs", "maxPods": 7})
    values |= snapshots.config_map("kube-system/kubelet-config", {"kubelet": kubelet})
    extras = Extras(files={"/var/enc.yaml": File(content=b"")}, encryption="/var/enc.yaml")
    plan = examine(Backup(etcd.snapshot(values | {"/registry/namespaces/monok8s-system": b"k8s\0"}), PKI, extras))
    (tmp_path / "config").write_text(yaml.safe_dump_all(documents(plan)))
    assert "maxPods: 7" in (tmp_path / "config").read_text()
    assert run(program, "config", "validate", "--config", tmp_path / "config").strip() == "ok"


@pytest.mark.parametrize(("path", "mounted"), [("/etc/kubernetes/pki/enc.yaml", False), ("/var/enc.yaml", True)])
def test_a_key_that_only_the_manifest_named_goes_into_kubeadms_configuration(path, mounted):
    cluster = restoreconfig.with_encryption({}, path)
    assert list(restoreconfig.needed_files(cluster)) == [path]
    assert ("extraVolumes" in cluster["apiServer"]) == mounted
    assert restoreconfig.with_encryption(cluster, path) == cluster


def test_a_backup_holds_what_was_added_or_is_named_and_nothing_that_kubeadm_makes():
    command = ["kube-apiserver", "--encryption-provider-config", "/enc/key.yaml", "--audit-log-path=/enc/audit"]
    container = {"command": command, "volumeMounts": [{"name": "e", "mountPath": "/enc"}]}
    pod = {"spec": {"containers": [container], "volumes": [{"name": "e", "hostPath": {"path": "/var/e"}}]}}
    kept = ["/var/e/key.yaml", *(f"/etc/kubernetes/{name}" for name in ("pki/oidc.crt", "manifests/mine.yaml"))]
    left = ("admin.conf", "pki/apiserver.key", "pki/etcd/peer.crt", "tmp/a", "audit.log", "monok8s-migrations.json")
    held = dict.fromkeys([*kept, "/var/e/audit", *(f"/etc/kubernetes/{name}" for name in left)], File(content=b"x"))
    held["/etc/kubernetes/manifests/kube-apiserver.yaml"] = File(content=yaml.safe_dump(pod).encode())
    held["/etc/kubernetes/manifests/etcd.yaml"] = File(content=b"{broken")
    held["/etc/kubernetes/huge"] = File(content=bytes(controlplane_files.MAX_FILE + 1))
    extras = controlplane_files.gather([path for path in held if path.startswith("/etc/")], held.get)
    assert (set(extras.files), extras.encryption, extras.too_large) == (set(kept), kept[0], ("/etc/kubernetes/huge",))
    assert set(controlplane_files.for_another_control_plane(extras).files) == set(kept[:2])


def test_the_revision_grows_with_every_restore_though_the_disks_are_lost_or_the_clock_is_behind():
    now, monday = datetime(2030, 1, 1, tzinfo=UTC), 5_000
    tuesday = backups.next_revision([90_000], now) + 50_000
    assert backups.next_revision([monday], now + timedelta(minutes=1)) > tuesday
    assert backups.next_revision([monday, tuesday], now - timedelta(days=9999)) > tuesday
