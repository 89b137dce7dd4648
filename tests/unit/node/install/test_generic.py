"""A machine that nobody has described: which disk and port it gets, and what a flash leaves for UEFI."""

import json
import os
import subprocess

import pytest
from msgspec.structs import replace

from monok8s.base import documents, files, paths
from monok8s.base.errors import Failure
from monok8s.base.units import GIB, MIB
from monok8s.boot import disk as disks
from monok8s.boot import loaders
from monok8s.boot.rules import layout
from monok8s.boot.uefi import rules
from monok8s.hardware import serial
from monok8s.install import target
from monok8s.install.rules import discovery, install
from monok8s.model.inventory import Disk, Port, choose_disk, require_port
from monok8s.system import ports
from monok8s_pulumi.workstation import boards
from support.bundles import make_bundle, output, tool
from unit.node.install.test_flash import boots, do_flash
from unit.node.rig import move_paths

BOARD = boards.find("uefi-amd64").board
NVME = Disk(path="/dev/nvme0n1", size=500 * 10**9, model="Fast", serials=("N1",))
USB = Disk(path="/dev/sda", size=10**12, serials=("S1", "BOX"))
OTHER_USB = Disk(path="/dev/sdb", size=10**12, serials=("S2", "BOX"))
WIRED, LOOSE = (
    Port(name="eth0", mac="02:00:00:00:00:0b", link=True),
    Port(name="eth1", mac="02:00:00:00:00:0a", link=False),
)


@pytest.mark.parametrize(
    ("wanted", "found", "holding", "chosen"),
    [
        ("", [NVME], [], NVME),
        ("", [NVME, USB], [USB], USB),
        ("N1", [NVME, USB], [USB], NVME),
        ("BOX", [NVME, USB], [], USB),
        ("/dev/sda", [NVME, USB], [], USB),
    ],
)
def test_a_disk_is_the_named_one_or_the_devices_own_or_the_only_one(wanted, found, holding, chosen):
    assert choose_disk("w1", wanted, found, holding) == chosen


@pytest.mark.parametrize(
    ("wanted", "found", "said"),
    [
        ("", [], "it has no disk. Nothing was written. Give it one"),
        ("", [NVME, USB], "it has 2 disks. Nothing was written. Set devices.w1.disk to one of N1 (500 GB, Fast, /dev"),
        ("N2", [NVME], "it has no disk named N2"),
        ("BOX", [USB, OTHER_USB], "it has 2 disks named BOX"),
    ],
)
def test_no_disk_is_guessed(wanted, found, said):
    with pytest.raises(Failure) as refusal:
        choose_disk("w1", wanted, found, [])
    assert said in str(refusal.value)


@pytest.mark.parametrize(
    ("wanted", "said"),
    [("", "it has 2 ports"), ("eth7", "it has no port named eth7"), (LOOSE.mac.upper(), "has no link")],
)
def test_no_port_is_guessed(wanted, said):
    with pytest.raises(Failure, match=f"{said}.*Set devices.w1.interface to one of {WIRED.mac}"):
        require_port("w1", wanted, [WIRED, LOOSE])


@pytest.fixture
def root(tmp_path, monkeypatch):
    move_paths(monkeypatch, tmp_path)
    return tmp_path


def put(directory, **attributes):
    for name, value in attributes.items():
        files.write(directory / name.replace("__", "/"), f"{value}\n")


def test_a_port_is_found_by_its_own_mac_address_and_the_lowest_is_the_serial(root):
    net = paths.SYS / "class/net"
    put(net / "bond0", address=LOOSE.mac, type=1)
    put(net / "eth0", address=WIRED.mac, type=1, carrier=1, device__vendor=1)
    put(net / "eth1", address=WIRED.mac, type=1, bonding_slave__perm_hwaddr=LOOSE.mac, device__vendor=1)
    put(net / "wlan0", address="00:00:00:00:00:01", type=1, device__vendor=1, phy80211__name="phy0")
    assert ports.wired() == [WIRED, LOOSE]
    assert [ports.name_of(given) for given in (LOOSE.mac.upper(), "eth0", "")] == ["eth1", "eth0", ""]
    assert serial.read(BOARD, "eth0", paths.SYS) == LOOSE.mac.upper()


def test_only_disks_that_can_be_flashed_are_offered(root):
    for name in ("nvme0n1", "sda", "sdb", "sdc", "sr0", "mmcblk0boot0"):
        put(paths.SYS / "block" / name, size=0 if name == "sdb" else 8, ro=int(name == "sdc"), device__serial="\x1bX")
        files.write(paths.DEV / name, bytes(layout.MEDIUM_NAME_AT) + layout.MEDIUM_NAME.encode() * (name == "sda"))
    put(paths.SYS / "block/loop0", size=8)
    assert target.offered() == [Disk(path=str(paths.DEV / "nvme0n1"), size=4096, serials=("X",))]


def test_an_answer_with_many_disks_is_cut_to_its_probe():
    answer = discovery.Answer(serial="s", board="b", address="", system="installer", seed="", ports=(WIRED,))
    reply = discovery.reply(discovery.probe(), replace(answer, disks=(NVME,) * 100))
    told = documents.decode(reply, discovery.Answer, "it")
    assert len(reply) <= discovery.PROBE_SIZE and told.ports == (WIRED,) and len(told.disks) >= 12


@pytest.fixture
def disk(root):
    for name in ("sfdisk", "mkfs.ext4", "wipefs", "mkfs.fat", "mcopy"):
        tool(name)
    files.save(paths.INSTALLER_BOARD, BOARD)
    files.write(root / "files" / rules.SELECTOR["amd64"], "the selector")
    bundle = make_bundle(board=BOARD.name, boot=subprocess.check_output(["tar", "-cC", root / "files", "."]))
    (path := root / "disk").touch()
    os.truncate(path, 11 * GIB)
    do_flash(path, bundle)
    assert boots(path) == ("A", False)
    yield path
    path.unlink()


def test_a_flash_leaves_an_efi_system_partition_and_a_table_of_the_usual_length(disk):
    table = json.loads(output("sfdisk", "--json", disk))["partitiontable"]
    assert "table-length" not in table and table["partitions"][0]["type"].startswith("C12A7328")
    assert [one["name"] for one in table["partitions"]] == list(layout.NAMES)
    assert output("mcopy", "-i", f"{disk}@@{32 * MIB}", "::EFI/BOOT/BOOTX64.EFI", "-") == b"the selector"


@pytest.mark.parametrize("damaged", rules.SEED_COPIES)
def test_the_seed_survives_one_damaged_copy_and_then_a_torn_change(disk, damaged, monkeypatch):
    loader = loaders.of(BOARD, disk)
    with disks.opened(disk) as opened:
        opened.write(layout.fixed("bootstate").start + damaged + 9, b"?")
    real = disks.Disk.write

    def torn(opened, offset, data):
        real(opened, offset, data[:20])
        raise OSError

    with monkeypatch.context() as patch, pytest.raises(OSError):
        patch.setattr(disks.Disk, "write", torn)
        loader.replace_seed(b"a seed that is longer than what reaches the disk")
    assert documents.decode(loader.seed(), install.Seed, "it").host_key == "host key\n"
    loader.replace_seed(b"{}")
    assert loader.seed() == b"{}"
