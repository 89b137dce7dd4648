"""sysctl.d and modules-load.d, on a made-up /proc/sys."""

import pytest
from msgspec.structs import replace

from monok8s.base import files, paths
from monok8s.base.process import CommandFailure
from monok8s.cluster import pod_network
from monok8s.hardware import board as boards
from monok8s.init import bootstrap
from monok8s.model.nodeconfig import NodeConfig
from monok8s.model.release import ReleaseInfo
from monok8s.model.slot import Slot
from monok8s.system import kernel, notices
from monok8s.system.machine import Machine
from monok8s.system.rules import sysctl
from unit.node.rig import BOARD, NEW, move_paths

LAB = replace(BOARD, shared_kernel=True)
FILTERS = [f"net/ipv4/conf/{link}/rp_filter" for link in ("all", "eth0", "eth0.20", "lo")]
KNOWN = [*sysctl.DEFAULTS, *FILTERS, "vm/max_map_count", "vm/overcommit_memory", "net/netfilter/nf_conntrack_max"]


@pytest.fixture(autouse=True)
def loaded(monkeypatch, tmp_path):
    move_paths(monkeypatch, tmp_path)
    for path in KNOWN:
        (paths.SYSCTL / path).parent.mkdir(parents=True, exist_ok=True)
        (paths.SYSCTL / path).write_text("as it was")
    modules = []

    def modprobe(*command, timeout):
        if command[1] == "nosuch":
            raise CommandFailure(command, 1, "modprobe: FATAL: Module nosuch not found")
        modules.append(command[1])

    monkeypatch.setattr(kernel, "run", modprobe)
    monkeypatch.setattr(pod_network, "forward", lambda _: None)
    monkeypatch.setattr(bootstrap.networkpolicy, "close_at_boot", lambda _: None)
    monkeypatch.setattr(boards.clock, "raise_to_floor", lambda _: None)
    return modules


def boot(board, overlay):
    """Returns the settings that have changed."""
    for name, content in overlay.items():
        files.write(paths.ROOT / name, content)
    machine = Machine(NodeConfig(), ReleaseInfo(id=NEW, board=board, images={}), Slot.A, "boot")
    boards.begin(board)
    bootstrap.STEPS["forwarding"](machine)
    return {path: value.strip() for path in KNOWN if (value := (paths.SYSCTL / path).read_text()) != "as it was"}


def test_a_board_has_room_for_many_pods():
    assert boot(BOARD, {})["fs/inotify/max_user_instances"] == "8192"
    assert notices.current() == []


def test_files_apply_in_the_order_of_their_names_and_over_the_defaults():
    changed = boot(
        BOARD,
        {
            "usr/lib/sysctl.d/50-a.conf": "net.netfilter.nf_conntrack_max = 1",
            "etc/sysctl.d/50-a.conf": "vm.max_map_count = 2\nnet.ipv4.conf.eth0/20.rp_filter=0\n",
            "usr/lib/sysctl.d/90-b.conf": "vm/max_map_count = 3\r\nfs.inotify.max_user_instances = 4\r\n",
            "etc/sysctl.conf": "net.ipv4.conf.*.rp_filter = 2\n-net.ipv4.conf.lo.rp_filter\n-no.such = 1\n",
        },
    )
    filters = dict(zip(FILTERS[:3], "220", strict=True))
    assert changed == sysctl.DEFAULTS | filters | {"vm/max_map_count": "3", "fs/inotify/max_user_instances": "4"}
    assert notices.current() == []


def test_what_cannot_be_had_is_named_and_the_rest_applies(loaded):
    overlay = {
        "etc/sysctl.d/a.conf": "vm.nosuch = 1\nvm.overcommit_memory = 2\nnonsense",
        "etc/sysctl.d/b.conf": "vm.max_map_count = 3",
        "etc/modules-load.d/a.conf": "# storage\nnosuch\nnfs\n\ndm-crypt\nnfs",
    }
    assert boot(BOARD, overlay) == sysctl.DEFAULTS | {"vm/max_map_count": "3"}
    assert loaded == ["nfs", "dm-crypt"]
    expected = ("module nosuch is not loaded", "line 3", "vm.nosuch is not set", "vm.overcommit_memory is always 1")
    assert all(words in said for words, said in zip(expected, notices.current(), strict=True))


def test_a_lab_device_changes_nothing_of_its_hosts_and_says_so(loaded):
    (paths.SYS / "module/dm_crypt").mkdir(parents=True)
    lines = "vm.max_map_count = 3\nnet.netfilter.nf_conntrack_max = 1\nnet.ipv4.conf.lo.rp_filter = 2"
    changed = boot(LAB, {"etc/sysctl.d/a.conf": lines, "etc/modules-load.d/a.conf": "nfs\ndm-crypt"})
    assert (changed, loaded) == ({"net/ipv4/conf/lo/rp_filter": "2"}, [])
    assert ["shares its host's kernel" in said for said in notices.current()] == [True] * 3
