"""Devices that leave the cluster, and those that join it."""

import pytest
from msgspec.structs import replace

from monok8s.base.errors import Failure
from monok8s.model import names
from monok8s_pulumi.steps import membership, removal
from monok8s_pulumi.steps.requests import JoinRequest, MembersRequest
from unit.workstation.fakefleet import OURS
from unit.workstation.fakes import KEYS, NEW, OLD, node


def keep(fleet, *listed, **raised):
    generations = dict.fromkeys(listed, 1) | raised
    planes = fleet.planes(*fleet.devices.keys() - generations.keys())
    own = {"kubeconfig": "", "stack_id": KEYS.stack_id, "keys": KEYS}
    removal.members(MembersRequest(generations=generations, control_planes=planes, **own))
    return fleet.done


def test_listed_nodes_and_those_of_others_stay(fake):
    fake.form("cp1", "w1")
    fake.listed |= {"guest": node("guest", labels={names.STACK_LABEL: "theirs"}), "by-hand": node("by-hand")}
    assert keep(fake, "cp1", "w1", "not-joined") == []


@pytest.mark.parametrize("protocol", [0, 1])
def test_a_worker_that_has_left_is_drained_first_and_its_node_goes_last(fake, protocol):
    fake.form("cp1", "w1", protocol=protocol)
    fake.running_pods = {"web": "w1"}
    assert keep(fake, "cp1") == ["cordon w1", "evict web", "retire w1", "keep out w1", "delete w1"]


def test_the_node_of_an_earlier_generation_goes_and_the_new_one_stays(fake):
    fake.form("cp1")
    fake.listed |= {f"w{n}": node(f"w{n}", labels=OURS | {names.GENERATION_LABEL: str(n)}) for n in (1, 2)}
    assert keep(fake, "cp1", w1=2, w2=2) == ["delete w1"]
    assert fake.kept_out == set()


@pytest.mark.parametrize("label", [{}, {names.GENERATION_LABEL: "two"}])
def test_a_node_whose_generation_cannot_be_read_stays(fake, label):
    fake.form("cp1")
    fake.listed["w1"] = node("w1", labels={names.STACK_LABEL: KEYS.stack_id} | label)
    assert keep(fake, "cp1", w1=2) == []


@pytest.mark.parametrize("still_ready", [False, True])
def test_a_dead_worker_is_not_waited_for(fake, still_ready):
    fake.form("cp1", "w1")
    fake["w1"].system, fake.listed["w1"] = "off", replace(fake.listed["w1"], ready=still_ready)
    assert keep(fake, "cp1") == ["keep out w1", "delete w1"]


def test_a_worker_that_cannot_be_drained_stays(fake):
    fake.form("cp1", "w1")
    fake.running_pods, fake.budget_allows = {"web": "w1"}, False
    with pytest.raises(Failure, match="default/web: its disruption budget"):
        keep(fake, "cp1")
    assert fake.done == ["cordon w1"]


def test_a_worker_that_cannot_be_retired_is_removed_with_a_warning(fake, caplog):
    fake.form("cp1", "w1")
    fake["w1"].refuses = ("retire",)
    assert keep(fake, "cp1")[-1] == "delete w1"
    assert "Switch it off" in caplog.text


def test_the_last_control_plane_is_never_removed(fake):
    fake.form("cp1")
    with pytest.raises(Failure, match="without cp1 no control plane would hold"):
        keep(fake, "cp2")
    assert fake.done == []


def test_a_live_control_plane_is_not_removed_while_etcd_needs_it(fake):
    fake.form("cp1", "cp2", "cp3")
    fake["cp2"].system = "off"
    with pytest.raises(Failure, match="without cp3 etcd would have no quorum, with cp2 down"):
        keep(fake, "cp1", "cp2")
    assert fake.done == []


def test_a_dead_control_plane_leaves_etcd_before_a_live_one_and_each_before_its_node(fake):
    fake.form("cp1", "cp2", "cp3")
    fake["cp3"].system, fake.running_pods = "off", {"web": "cp2"}
    assert keep(fake, "cp1") == [
        *("etcd-remove cp3 on cp1", "keep out cp3", "delete cp3"),
        *("cordon cp2", "evict web", "etcd-remove cp2 on cp1", "retire cp2", "keep out cp2", "delete cp2"),
    ]


def test_the_member_of_a_control_plane_that_left_before_it_had_a_node_is_removed(fake):
    fake.form("cp1", "cp2")
    fake.running("cp3")
    fake.etcd.add("cp3")
    assert keep(fake, "cp1", "cp2") == ["etcd-remove cp3 on cp1"]


def join(fake, name="w1", **status):
    device = fake.running(name, **status).flashed
    membership.join(JoinRequest(keys=KEYS, kubeconfig="", device=device, control_planes=fake.planes()))
    return fake.done


def test_a_device_a_minor_ahead_of_the_control_plane_gets_no_token(fake):
    fake.form("cp1", release=OLD)
    with pytest.raises(Failure, match=r"w1 holds v1\.34\.3 and cannot join ahead of the control plane cp1"):
        join(fake)
    assert fake.done == []


@pytest.mark.parametrize("release", [OLD, NEW, "v1.34.9+00000000"])
def test_a_device_of_the_control_planes_minor_or_an_earlier_one_joins(fake, release):
    fake.form("cp1")
    fake.form("w2", release=OLD)
    assert join(fake, release=release) == ["invite cp1", "enrol w1"]


def test_a_device_that_lacks_the_kube_proxy_which_is_held_back_gets_no_token(fake):
    fake.form("cp1")
    fake.proxy = "v1.33.4"
    with pytest.raises(Failure, match=r"lacks localhost/kube-proxy:v1\.33\.4.*moved every node"):
        join(fake)
    assert fake.done == []


@pytest.mark.parametrize(
    ("name", "state", "done"),
    [
        ("cp2", {}, ["etcd-remove cp2 on cp1", "invite cp1", "enrol cp2"]),
        ("cp2", {"attempted": True}, ["etcd-remove cp2 on cp1", "abandon cp2", "invite cp1", "enrol cp2"]),
        ("cp2", {"attempted": True, "member": True}, ["enrol cp2"]),
        ("w1", {"attempted": True, "member": True, "retired": True}, ["abandon w1", "invite cp1", "enrol w1"]),
    ],
)
def test_only_what_is_no_member_is_cleared_away_before_a_join(fake, name, state, done):
    fake.form("cp1")
    assert join(fake, name, **state) == done
