"""The step that makes the Nodes match the devices, and the words that status shares with it."""

from types import SimpleNamespace

import pytest
from msgspec.structs import replace

from monok8s.base.errors import Failure, Unreachable
from monok8s.model import names
from monok8s.observe.status import DeviceStatus
from monok8s_pulumi.config import DeviceConfig
from monok8s_pulumi.device.ssh import Connection, Host
from monok8s_pulumi.kube import removednodes
from monok8s_pulumi.resources import losses
from monok8s_pulumi.steps import health, membership, removal, repair
from monok8s_pulumi.steps.requests import Flashed, MembersRequest
from monok8s_pulumi.workstation import kubeconfig
from unit.workstation.fakes import KEYS, NEW, OLD, node

WELL = DeviceStatus(release=OLD, member=True, bootstrapped=True, boot_id="first")
PLANE = {names.CONTROL_PLANE_LABEL: ""}


def role_of(name):
    return "control-plane" if name.startswith("cp") else "worker"


def node_of(name):
    return node(name, OLD, labels=PLANE if name.startswith("cp") else {})


class Fleet:
    """Three control planes and a worker."""

    def __init__(self):
        self.statuses = dict.fromkeys(("cp1", "cp2", "cp3", "w1"), WELL)
        self.listed = {name: node_of(name) for name in self.statuses}
        self.kept_out, self.done, self.after_boot, self.authorities = set(), [], {}, {}

    def status(self, connection):
        if isinstance(status := self.statuses[connection.host.name], Failure):
            raise status
        return status

    def run(self, connection, *command):
        if command[0] == "cat":
            return self.authorities.get(connection.host.name, b"ours")
        self.done.append(f"{command[-1]} {(name := connection.host.name)}")
        if command == ("reboot",):
            self.statuses[name], self.listed[name] = replace(WELL, boot_id="second", **self.after_boot), node_of(name)
        else:
            self.statuses[name] = replace(self.statuses[name], retired=True)
        return b""

    def members(self):
        same = dict.fromkeys(("board", "endpoint", "stack_id", "install", "settings"), "")
        devices = tuple(Flashed(host=Host(name=n, address=""), role=role_of(n), **same) for n in self.statuses)
        listed = {"devices": devices, "control_planes": devices[:3], "repairs": "now", "upgrade": "monok8s"}
        request = MembersRequest(
            kubeconfig="", stack_id="", generations=dict.fromkeys(self.statuses, 1), keys=KEYS, **listed
        )
        assert repair.members(request) == " ".join(self.statuses)
        assert self.done.pop() == "noted now"
        return self.done


@pytest.fixture
def fleet(monkeypatch, clock):
    fleet = Fleet()
    api = SimpleNamespace(
        nodes=lambda: list(fleet.listed.values()),
        upgrade=lambda name: name == "monok8s",
        annotate_upgrade=lambda *noted: fleet.done.append(f"noted {noted[-1]}"),
    )
    monkeypatch.setattr(kubeconfig, "connect", lambda _: api)
    monkeypatch.setattr(removal, "members", lambda _: None)
    monkeypatch.setattr(Connection, "status", lambda connection: fleet.status(connection))
    monkeypatch.setattr(Connection, "run", lambda *call: fleet.run(*call))
    monkeypatch.setattr(removednodes, "kept_out", lambda _: fleet.kept_out)
    monkeypatch.setattr(removednodes, "let_in", lambda _, name: fleet.done.append(f"let in {name}"))
    monkeypatch.setattr(removednodes, "keep_out", lambda _, name: fleet.done.append(f"keep out {name}"))
    monkeypatch.setattr(repair, "restore_node", lambda _, to: fleet.done.append(f"restore {to.host.name}"))
    monkeypatch.setattr(membership, "join", lambda request: fleet.done.append(f"join {request.device.host.name}"))
    return fleet


@pytest.mark.parametrize("status", [WELL, DeviceStatus(release=NEW), Unreachable("off")], ids=["well", "new", "off"])
def test_nothing_else_is_touched(fleet, status):
    if status is not WELL:
        del fleet.listed["w1"]
    fleet.statuses["w1"] = status
    assert fleet.members() == []


@pytest.mark.parametrize("name", ["w1", "cp2"])
@pytest.mark.parametrize("made_by_kubelet", [False, True])
def test_a_deleted_node_is_made_again_and_its_device_rebooted(fleet, name, made_by_kubelet):
    lost = fleet.listed.pop(name)
    if made_by_kubelet:
        fleet.listed[name] = replace(lost, release=None)
    assert fleet.members() == [f"restore {name}", f"reboot {name}"]


def test_a_member_of_an_earlier_cluster_gets_no_node(fleet):
    del fleet.listed["w1"]
    fleet.authorities["w1"] = b"earlier"
    with pytest.raises(Failure, match=r"member of an earlier cluster.*raise devices.w1.generation"):
        fleet.members()
    assert fleet.done == []


def test_a_device_whose_node_was_deleted_before_it_left_the_stack_is_kept_out_too(fleet, monkeypatch):
    monkeypatch.setenv(repair.PREVIOUS_OUTPUT, "cp1 cp2 cp3 w1 dead joined-by-hand")
    fleet.listed["joined-by-hand"] = node("joined-by-hand")
    assert fleet.members() == ["keep out dead"]


def test_a_control_plane_that_has_lost_only_its_label_is_not_rebooted(fleet):
    fleet.listed["cp2"] = node("cp2", OLD)
    assert fleet.members() == ["restore cp2"]


def test_a_control_plane_is_not_rebooted_while_another_is_down(fleet):
    del fleet.listed["cp2"]
    fleet.statuses["cp3"] = Unreachable("off")
    with pytest.raises(Failure, match="cannot spare while cp3 is down"):
        fleet.members()
    assert fleet.done == []


def test_a_device_that_fails_its_boot_ends_the_wait_with_the_cause(fleet):
    del fleet.listed["w1"]
    fleet.after_boot = {"bootstrapped": False, "last_failure": "step 14 (runtime): full"}
    with pytest.raises(Failure, match=r"w1: its boot fails at step 14 \(runtime\): full"):
        fleet.members()


def test_a_control_plane_without_its_etcd_data_is_joined_anew(fleet):
    fleet.statuses["cp3"] = replace(WELL, etcd_lost="its data is gone")
    assert fleet.members() == ["join cp3"]


@pytest.mark.parametrize(("release", "then"), [(OLD, ["join cp3"]), (NEW, [])], ids=["level", "ahead"])
def test_a_device_that_was_removed_while_off_is_retired_before_it_is_let_in(fleet, release, then):
    del fleet.listed["cp3"]
    fleet.kept_out, fleet.statuses["cp3"] = {"cp3", "unlisted"}, replace(WELL, release=release)
    assert fleet.members() == ["retire cp3", "let in cp3", *then]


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
