"""The step that makes the Nodes match the devices, and the words that status shares with it."""

import pytest
from msgspec.structs import replace

from monok8s.base.errors import Failure
from monok8s.model import names
from monok8s.observe.status import DeviceStatus
from monok8s_pulumi.config import DeviceConfig
from monok8s_pulumi.resources import losses
from monok8s_pulumi.steps import health, membership, repair
from monok8s_pulumi.steps.requests import MembersRequest
from unit.workstation.fakes import KEYS, NEW, OLD, node

WELL = DeviceStatus(release=OLD, member=True, bootstrapped=True, boot_id="first")


@pytest.fixture
def fleet(fake, monkeypatch):
    fake.form("cp1", "cp2", "cp3", "w1", release=OLD)
    monkeypatch.setattr(membership, "join", lambda request: fake.done.append(f"join {request.device.host.name}"))
    return fake


def members(fleet):
    devices = tuple(device.flashed for device in fleet.devices.values())
    listed = {"devices": devices, "control_planes": fleet.planes(), "repairs": "now", "upgrade": "monok8s"}
    generations = dict.fromkeys(fleet.devices, 1)
    request = MembersRequest(kubeconfig="", stack_id=KEYS.stack_id, generations=generations, keys=KEYS, **listed)
    assert repair.members(request) == " ".join(fleet.devices)
    assert fleet.done.pop() == "noted now"
    return fleet.done


@pytest.mark.parametrize("state", ["well", "new", "off"])
def test_nothing_else_is_touched(fleet, state):
    if state != "well":
        del fleet.listed["w1"]
    if state == "new":
        fleet["w1"].set(release=NEW, member=False, bootstrapped=False)
    if state == "off":
        fleet["w1"].system = "off"
    assert members(fleet) == []


@pytest.mark.parametrize("name", ["w1", "cp2"])
@pytest.mark.parametrize("made_by_kubelet", [False, True])
def test_a_deleted_node_is_made_again_and_its_device_rebooted(fleet, name, made_by_kubelet):
    lost = fleet.listed.pop(name)
    if made_by_kubelet:
        fleet.listed[name] = replace(lost, release=None)
    assert members(fleet) == [f"restore {name}", f"reboot {name}"]


def test_a_member_of_an_earlier_cluster_gets_no_node(fleet):
    del fleet.listed["w1"]
    fleet["w1"].ca = b"earlier"
    with pytest.raises(Failure, match=r"member of an earlier cluster.*raise devices.w1.generation"):
        members(fleet)
    assert fleet.done == []


def test_a_device_whose_node_was_deleted_before_it_left_the_stack_is_kept_out_too(fleet, monkeypatch):
    monkeypatch.setenv(repair.PREVIOUS_OUTPUT, "cp1 cp2 cp3 w1 dead joined-by-hand")
    fleet.listed["joined-by-hand"] = node("joined-by-hand")
    assert members(fleet) == ["keep out dead"]


def test_a_control_plane_that_has_lost_only_its_label_is_not_rebooted(fleet):
    fleet.listed["cp2"] = node("cp2", OLD)
    assert members(fleet) == ["restore cp2"]


def test_a_control_plane_is_not_rebooted_while_another_is_down(fleet):
    del fleet.listed["cp2"]
    fleet["cp3"].system = "off"
    with pytest.raises(Failure, match="cannot spare while cp3 is down"):
        members(fleet)
    assert fleet.done == []


def test_a_device_that_fails_its_boot_ends_the_wait_with_the_cause(fleet):
    del fleet.listed["w1"]
    fleet["w1"].after_boot = {"bootstrapped": False, "last_failure": "step 14 (runtime): full"}
    with pytest.raises(Failure, match=r"w1: its boot fails at step 14 \(runtime\): full"):
        members(fleet)


def test_a_control_plane_without_its_etcd_data_is_joined_anew(fleet):
    fleet["cp3"].set(etcd_lost="its data is gone")
    assert members(fleet) == ["join cp3"]


@pytest.mark.parametrize(("release", "then"), [(OLD, ["join cp3"]), (NEW, [])], ids=["level", "ahead"])
def test_a_device_that_was_removed_while_off_is_retired_before_it_is_let_in(fleet, release, then):
    del fleet.listed["cp3"]
    fleet.kept_out = {"cp3", "unlisted"}
    fleet["cp3"].set(release=release)
    assert members(fleet) == ["retire cp3", "let in cp3", *then]


@pytest.mark.parametrize(
    ("status", "fields", "words"),
    [
        (
            {},
            {"ready_message": "PLEG is not healthy"},
            "not Ready (PLEG is not healthy); see `monok8s logs w1 kubelet`",
        ),
        ({"bootstrapped": False, "waiting": "the clock is behind"}, {}, "the clock is behind; see `monok8s logs w1`"),
        ({"member": False}, {}, "raise devices.w1.generation"),
        ({"member": False, "installer": True, "rescue": True}, {}, "cannot boot either slot"),
        ({"member": False, "installer": True, "rescue": True, "locked": True}, {}, "run `monok8s unlock w1`"),
        ({"member": False, "locked": True}, {}, "run `monok8s unlock w1`"),
        ({"member": False, "installer": True}, {}, "take the medium out"),
    ],
)
def test_a_node_that_is_not_ready_gets_its_cause(status, fields, words):
    assert words in health.of_member("w1", "worker", replace(WELL, **status), node("w1", ready=False, **fields)).message


def test_a_node_that_a_rollout_is_rebooting_is_no_problem():
    rebooting = node("w1", ready=False, cordoned_by_us=True)
    assert health.of_member("w1", "worker", replace(WELL, bootstrapped=False), rebooting) is None


@pytest.mark.parametrize(
    ("heir", "words"),
    [("192.0.2.5/24", "flashed as w2, and its disk will be erased"), ("192.0.2.6/24", "Its disk is not erased")],
)
def test_a_boards_disk_is_erased_only_if_it_is_renamed(heir, words):
    leaving = node("w1", address="192.0.2.5", labels={names.BOARD_LABEL: "mono-gateway"})
    assert words in losses.sentence(leaving, {"w2": DeviceConfig(role="worker", board="mono-gateway", address=heir)})
