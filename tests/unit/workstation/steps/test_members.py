import pytest

from monok8s.base.errors import Failure
from monok8s.cluster.rules.membership import Enrolment
from monok8s.kube.api import Api, ApiFailure
from monok8s.model import names
from monok8s.model.resources import Metadata, Upgrade, UpgradeSpec
from monok8s.observe.status import DeviceStatus
from monok8s_pulumi.device import controlplanes
from monok8s_pulumi.device.ssh import Connection, Host
from monok8s_pulumi.steps import membership
from monok8s_pulumi.steps.membership import join
from monok8s_pulumi.steps.removal import members
from monok8s_pulumi.steps.requests import Flashed, JoinRequest, MembersRequest
from unit.workstation.fakes import KEYS, NEW, OLD, node

OURS = {names.STACK_LABEL: "ours"}
PLANE = node("cp1", labels=OURS | {names.CONTROL_PLANE_LABEL: ""})
OWNERS = [{"kind": "Job", "controller": True}]
POD = {"metadata": {"namespace": "default", "name": "web", "uid": "1", "ownerReferences": OWNERS}}


class Cluster:
    namespace = names.NAMESPACE

    def __init__(self, *nodes, budget_allows=True, proxy="v1.34.3"):
        self.proxy = {"spec": {"containers": [{"image": f"localhost/kube-proxy:{proxy}"}]}}
        self.kept_out = []
        self.listed, self.budget_allows, self.done = list(nodes), budget_allows, []

    def nodes(self):
        return self.listed

    def upgrades(self):
        return [Upgrade(metadata=Metadata(), spec=UpgradeSpec(desired_version=NEW))]

    def addons(self):
        return [{"spec": {"template": self.proxy}}]

    def items(self, listing):
        return []

    def pods_on(self, name):
        return [] if "evict web" in self.done else [POD]

    def evict(self, namespace, name):
        if not self.budget_allows:
            raise ApiFailure("its disruption budget forbids it", 429)
        self.done.append(f"evict {name}")

    def cordon_for_good(self, name):
        self.done.append(f"cordon {name}")

    def apply(self, manifest, _):
        if manifest["kind"] == "ValidatingAdmissionPolicy":
            self.kept_out.append(manifest["metadata"]["name"])

    def delete_node(self, name):
        self.done.append(f"delete {name}")


@pytest.fixture
def keep(monkeypatch, clock):
    def run(cluster, *listed, **raised):
        monkeypatch.setattr(Api, "of_kubeconfig", lambda _: cluster)
        members(MembersRequest(kubeconfig="", stack_id="ours", generations=dict.fromkeys(listed, 1) | raised))
        return cluster.done

    return run


def test_listed_nodes_and_those_of_others_stay(keep):
    others = (node("guest", labels={names.STACK_LABEL: "theirs"}), node("by-hand"))
    assert keep(Cluster(PLANE, node("w1", labels=OURS), *others), "cp1", "w1", "not-joined") == []


def test_a_worker_that_has_left_is_drained_first(keep):
    assert keep(Cluster(PLANE, node("w1", labels=OURS)), "cp1") == ["cordon w1", "evict web", "delete w1"]


def test_the_node_of_an_earlier_generation_goes_and_the_new_one_stays(keep):
    old, new = (node(f"w{number}", labels=OURS | {names.GENERATION_LABEL: str(number)}) for number in (1, 2))
    assert keep(cluster := Cluster(PLANE, old, new), "cp1", w1=2, w2=2) == ["delete w1"]
    assert cluster.kept_out == []


@pytest.mark.parametrize("label", [{}, {names.GENERATION_LABEL: "two"}])
def test_a_node_whose_generation_cannot_be_read_stays(keep, label):
    assert keep(Cluster(PLANE, node("w1", labels=OURS | label)), "cp1", w1=2) == []


def test_a_dead_worker_is_not_waited_for(keep):
    assert keep(Cluster(PLANE, node("w1", labels=OURS, ready=False)), "cp1") == ["delete w1"]


def test_a_worker_that_cannot_be_drained_stays(keep):
    cluster = Cluster(PLANE, node("w1", labels=OURS), budget_allows=False)
    with pytest.raises(Failure, match="default/web: its disruption budget"):
        keep(cluster, "cp1")
    assert cluster.done == ["cordon w1"]


def test_the_last_control_plane_is_never_removed(keep):
    cluster = Cluster(PLANE)
    with pytest.raises(Failure, match="without cp1 no control plane would hold"):
        keep(cluster, "cp2")
    assert cluster.done == []


@pytest.fixture
def joining(monkeypatch, clock):
    def flashed(name, role):
        host = Host(name=name, address="127.0.0.1")
        return Flashed(host=host, role=role, board="lab", endpoint="", stack_id="", install="", settings="")

    def run(cluster, status, role="worker"):
        monkeypatch.setattr(Api, "of_kubeconfig", lambda _: cluster)
        monkeypatch.setattr(Connection, "status", lambda _: status)
        monkeypatch.setattr(Connection, "ask", lambda *_: cluster.done.append("invite") or Enrolment())
        monkeypatch.setattr(Connection, "run", lambda _, *command, **__: cluster.done.append(command[1]))
        monkeypatch.setattr(membership, "wait_until_working", lambda *_: None)
        monkeypatch.setattr(controlplanes, "holders", lambda keys, hosts: [Connection(keys, host) for host in hosts])
        monkeypatch.setattr(controlplanes, "remove_member", lambda *_: cluster.done.append("remove member"))
        listed = (flashed("cp1", "control-plane"),)
        join(JoinRequest(keys=KEYS, kubeconfig="", device=flashed("w1", role), control_planes=listed))
        return cluster.done

    return run


def test_a_device_a_minor_ahead_of_the_control_plane_gets_no_token(joining):
    cluster = Cluster(node("cp1", OLD, labels=PLANE.labels))
    with pytest.raises(Failure, match=r"w1 holds v1\.34\.3 and cannot join ahead of the control plane cp1"):
        joining(cluster, DeviceStatus(release=NEW))
    assert cluster.done == []


@pytest.mark.parametrize("release", [OLD, NEW, "v1.34.9+00000000"])
def test_a_device_of_the_control_planes_minor_or_an_earlier_one_joins(joining, release):
    assert joining(Cluster(PLANE, node("w2", OLD)), DeviceStatus(release=release)) == ["invite", "enrol"]


def test_a_device_that_lacks_the_kube_proxy_which_is_held_back_gets_no_token(joining):
    cluster = Cluster(PLANE, node("w2", OLD), proxy="v1.33.4")
    with pytest.raises(Failure, match=r"lacks localhost/kube-proxy:v1\.33\.4.*moved every node"):
        joining(cluster, DeviceStatus(release=NEW))
    assert cluster.done == []


@pytest.mark.parametrize(
    ("role", "state", "done"),
    [
        ("control-plane", {}, ["remove member", "invite", "enrol"]),
        ("control-plane", {"attempted": True}, ["remove member", "leave", "invite", "enrol"]),
        ("control-plane", {"attempted": True, "member": True}, ["enrol"]),
        ("worker", {"attempted": True, "member": True, "retired": True}, ["leave", "invite", "enrol"]),
    ],
)
def test_only_what_is_no_member_is_cleared_away_before_a_join(joining, role, state, done):
    assert joining(Cluster(PLANE), DeviceStatus(release=NEW, **state), role) == done


def test_a_dead_control_plane_leaves_etcd_before_a_live_one_and_each_before_its_node(monkeypatch, clock):
    cluster = Cluster(*(node(f"cp{n}", labels=PLANE.labels, ready=n != 3) for n in (1, 2, 3)))
    monkeypatch.setattr(Api, "of_kubeconfig", lambda _: cluster)
    monkeypatch.setattr(controlplanes, "remove_member", lambda _, __, gone: cluster.done.append(f"etcd {gone.name}"))
    members(MembersRequest(kubeconfig="", stack_id="ours", generations={"cp1": 1}, keys=KEYS))
    assert cluster.done == ["etcd cp3", "delete cp3", "cordon cp2", "evict web", "etcd cp2", "delete cp2"]
