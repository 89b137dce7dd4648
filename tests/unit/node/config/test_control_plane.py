"""The control plane's settings, beside what others have put into its manifests and into kubeadm-config."""

import json

import pytest

from monok8s.base import paths
from monok8s.base.errors import Failure
from monok8s.config import nodespec, sections
from monok8s.config.rules import controlplane
from monok8s.config.rules.spec import Update
from monok8s.etcd.rules.quorum import Member
from monok8s.model.versions import Version
from unit.node.config.fake import MACHINE, Node
from unit.node.config.fake_control_plane import DEFAULTS, rendered

SERVER = "kube-apiserver"
AUDIT = {"extraArgs": {"audit-policy-file": "/etc/kubernetes/files/a.yaml"}, "files": {"a.yaml": {"content": "one"}}}


@pytest.fixture
def node(monkeypatch, tmp_path):
    return Node(monkeypatch, tmp_path)


def apply(**values):
    nodespec.apply(MACHINE, Update(settings=sections.parse(json.dumps(values).encode(), "it", Version(1, 37, 3))))


def stored():
    return {file: file.read_bytes() for file in paths.KUBERNETES.rglob("*") if file.is_file()}


def test_a_removed_flag_gets_its_default_back_and_what_was_added_by_hand_stays(node):
    plane = node.control_plane
    plane.cluster["scheduler"] = {"extraArgs": [{"name": "theirs", "value": "1"}]}
    plane.write_manifests()
    plane.edit("kube-scheduler", {"typed": "2"})
    cluster, pod = plane.cluster, plane.pod("kube-scheduler")
    apply(scheduler={"extraArgs": {"--bind-address": "192.0.2.1", "v": 4}, "files": {"a": {"content": ""}}})
    own = {"bind-address": "192.0.2.1", "v": "4"}
    assert plane.flags("kube-scheduler") == DEFAULTS | {"theirs": "1", "typed": "2"} | own
    assert plane.pod("kube-scheduler")["spec"]["containers"][0]["livenessProbe"]["httpGet"]["host"] == "192.0.2.1"
    apply()
    assert (plane.cluster, plane.flags("kube-scheduler")) == (cluster, DEFAULTS | {"theirs": "1", "typed": "2"})
    assert plane.pod("kube-scheduler")["spec"]["volumes"] == pod["spec"]["volumes"]
    assert (plane.restarted, list(paths.KUBERNETES.glob("files/*"))) == (["kube-scheduler"] * 2, [])


def test_an_upgrade_writes_the_same_manifests_and_a_changed_file_restarts_its_program(node):
    plane = node.control_plane
    apply(apiServer=AUDIT)
    assert plane.pod(SERVER) == rendered(plane.cluster)[SERVER]
    plane.write_manifests()
    node.boot()
    assert (nodespec.status(MACHINE).drift, plane.restarted) == ((), [SERVER])
    before = plane.pod(SERVER)
    apply(apiServer=AUDIT | {"files": {"a.yaml": {"content": "two"}}})
    assert (plane.pod(SERVER) != before, (paths.KUBERNETES / "files/a.yaml").read_text()) == (True, "two")


def test_a_program_that_exits_takes_back_those_before_it_and_the_cluster_learns_nothing(node):
    apply(apiServer=AUDIT)
    before, cluster = stored(), node.control_plane.cluster
    with pytest.raises(Failure, match="rolled back, since kube-scheduler exits"):
        apply(etcd={"extraArgs": {"snapshot-count": 5}}, scheduler={"extraArgs": {"v": "bad"}})
    assert (stored(), node.control_plane.cluster) == (before, cluster)


def test_a_node_that_joined_with_the_clusters_flags_keeps_them_until_it_is_told_otherwise(node):
    plane = node.control_plane
    apply(apiServer=AUDIT)
    nodespec.reset(MACHINE)
    before, cluster, plane.restarted = stored(), plane.cluster, []
    node.boot()
    nodespec.tend(MACHINE)
    with pytest.raises(Failure, match="rolled back"):
        apply(apiServer=AUDIT, kubelet={"featureGates": {"AllAlpha": False}})
    apply(apiServer=AUDIT)
    assert (stored(), plane.cluster, plane.restarted) == (before, cluster, [])


def test_nothing_restarts_while_etcd_cannot_spare_the_node(node):
    others = [Member(name=name, id=name, address=name, healthy=name == "b") for name in "bc"]
    node.control_plane.members += others
    with pytest.raises(Failure, match="would lose its quorum without monok8s, with c down"):
        apply(apiServer=AUDIT)
    assert node.control_plane.restarted == []


def test_etcd_finds_its_files_in_the_directory_that_it_has_mounted(node):
    apply(etcd={"extraArgs": {"client-crl-file": "/etc/kubernetes/files/c"}, "files": {"c": {"content": "x"}}})
    assert node.control_plane.flags("etcd")["client-crl-file"] == "/etc/kubernetes/pki/etcd/files/c"
    assert (paths.PKI / "etcd/files/c").stat().st_mode & 0o777 == 0o600


def test_a_removed_certificate_name_goes_unless_the_node_needs_it():
    old, wanted = controlplane.Marker(names=("a.test", "192.0.2.1")), controlplane.Program(names=("b.test",))
    found = controlplane.certificate_names(["192.0.2.1", "theirs.test", "a.test"], old, wanted, ("192.0.2.1",))
    assert found == ["192.0.2.1", "theirs.test", "b.test"]
