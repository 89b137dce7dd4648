"""OVMF, the selector and Debian's kernel, from a blank disk through two upgrades to every way of damaging it.

Each machine starts with blank NVRAM.
"""

import json
import os

import pytest
from msgspec.structs import replace

from monok8s.base import documents, units
from monok8s.base.errors import Failure
from monok8s.boot import disk as disks
from monok8s.boot import loaders
from monok8s.boot.rules import bootstate, layout
from monok8s.boot.uefi import rules
from monok8s.install.rules.install import Seed
from monok8s.model.slot import Slot
from monok8s_pulumi.build.boot import uefi
from monok8s_pulumi.build.media import blanks, medium
from monok8s_pulumi.workstation import secureboot
from support.lab import qemu, sweep
from support.lab.bootchain import INSTALLER_WAITS, SLOW, VERSIONS, Device, arm_b, flip, started, writes

pytestmark = pytest.mark.full
REFUSED = r"slot {} did not start \((Access Denied|Security Policy Violation)\)"
MAC = "52:54:00:12:34:56"


@pytest.fixture(scope="module")
def device(tmp_path_factory):
    device = Device(tmp_path_factory.mktemp("uefi-chain"), "uefi-amd64")
    device.keys = replace(device.keys, secure_boot=secureboot.generate(device.keys.stack_id))
    return device


@pytest.fixture(scope="module")
def enrolled(device):
    return qemu.enrolled(device.folder, device.keys.secure_boot.certificate)


@pytest.fixture(scope="module")
def image(device):
    return device.medium("usb") / "installer.img"


@pytest.fixture(scope="module")
def installed(device, image):
    """Flashed from a CD, which stays in the drive for the first boot."""
    disk = qemu.blank_disk(device.folder / "installed.img")
    device.recipe(VERSIONS[0])
    with qemu.Machine(device.board, disk, cd=image) as machine:
        device.flash(machine)
        assert machine.expect("monok8s: (.*)\n", SLOW)[1].startswith("a disk is already installed")
        assert started(machine) == (Slot.A, False)
        device.settle(machine)
        device.shell(machine, "sync")
    return disk


@pytest.fixture
def copy(installed, tmp_path):
    yield qemu.copy_disk(installed, tmp_path / "disk.img")
    (tmp_path / "disk.img").unlink()


def test_a_normal_boot_has_a_verified_root_and_writes_nothing_but_data(device, copy, tmp_path):
    with qemu.Machine(device.board, copy, write_log=tmp_path / "writes") as machine:
        assert started(machine) == (Slot.A, False)
        device.settle(machine)
        assert device.shell(machine, "dmsetup status root").endswith(" verity V")
        assert device.shell(machine, "cat /proc/sys/net/bridge/bridge-nf-call-iptables") == "1"
        findings = json.loads(device.shell(machine, "ctl check --json || true"))["findings"]
        passed = {finding["name"]: finding["detail"] for finding in findings if finding["outcome"] == "ok"}
        assert passed.keys() >= {"port eth0", "clock", "RTC", "watchdog", "root", "boot state", "serial"}, findings
        assert passed["environment"] == "Secure Boot is off, and the disk is signed for it"
        assert "iTCO" in passed["watchdog"]
        assert device.shell(machine, "pgrep -cf '^.usr.bin.busybox getty'") == "2"
        device.shell(machine, "sync")
    assert min(write.offset for write in writes(tmp_path / "writes")) >= sweep.DATA


@pytest.mark.parametrize("bus", ["sata", "virtio", "usb"])
def test_it_starts_from_any_bus(device, installed, bus):
    with qemu.Machine(device.board, installed, bus=bus, snapshot=True) as machine:
        assert started(machine) == (Slot.A, False)


def test_of_several_disks_and_ports_one_must_be_named_and_the_stick_is_none_of_them(device, image, tmp_path):
    disk, second = (qemu.blank_disk(tmp_path / name) for name in ("disk.img", "second.img"))
    # Large enough to be flashed.
    os.truncate(stick := qemu.copy_disk(image, tmp_path / "stick.img"), 16 * units.GIB)
    large_sectors = "nvme,logical_block_size=4096,physical_block_size=4096"
    given = {"usb": stick, "second_disk": second, "bus": large_sectors, "cards": ("e1000e", "virtio-net-pci")}
    device.recipe(VERSIONS[0])
    with qemu.Machine(device.board, disk, **given) as machine:
        machine.expect(INSTALLER_WAITS, SLOW)
        with pytest.raises(Failure, match=r"has 2 disks.*devices.w1.disk to one of SYSTEM .*, SECOND \(13 GB"):
            device.write(machine)
        with pytest.raises(Failure, match="has no disk named STICK"):
            device.write(machine, disk="STICK")
        with pytest.raises(Failure, match=f"has 2 ports.*devices.w1.interface to one of .*{MAC}"):
            device.write(machine, disk="SYSTEM")
        assert disk.stat().st_blocks == 0
        device.write(machine, disk="SYSTEM", interface=MAC)
        assert started(machine) == (Slot.A, False)
        device.settle(machine)
        assert device.shell(machine, "blockdev --getss /dev/monok8s/disk; ls /sys/class/net | grep -c eth") == "4096\n2"
    assert second.stat().st_blocks == 0
    disk.unlink()


def test_an_installer_that_got_its_seed_with_no_docker_starts_over_the_network(device, tmp_path):
    medium.make(device.board_folder, [blanks.FILLER], "tftp", tmp_path / "blank")
    seed = Seed(authorized_key=device.keys.access.public, host_key=device.keys.installer.private)
    blanks.fill(tmp_path / "blank", documents.encode(seed), "tftp", tmp_path / "served", uefi)
    disk = qemu.blank_disk(tmp_path / "disk.img")
    with qemu.Machine(device.board, disk, tftp=tmp_path / "served", cards=("virtio-net-pci",)) as machine:
        machine.expect(INSTALLER_WAITS, SLOW)
        assert device.status(machine, or_installer=True).installer


def test_a_key_starts_the_installer_on_an_installed_machine(device, installed, image):
    with qemu.Machine(device.board, installed, cd=image, snapshot=True) as machine:
        machine.expect("Press I for the installer")
        machine.type("i")
        machine.expect("starting the installer")


def test_data_grows_with_its_disk(device, copy):
    os.truncate(copy, 20 * units.GIB)
    with qemu.Machine(device.board, copy) as machine:
        device.settle(machine)
        size = int(device.shell(machine, "df -B1 --output=size /data").split()[-1])
        assert size > 0.95 * layout.data(20 * units.GIB).size
        assert "No errors detected" in device.shell(machine, "sfdisk --verify /dev/nvme0n1")


@pytest.mark.parametrize("place", ["bootstate", "table"])
def test_one_bad_copy_of_the_boot_state_or_the_partition_table_changes_nothing(device, copy, place):
    if place == "table":
        with disks.opened(copy) as opened:
            opened.write(layout.SECTOR, b"torn")
    else:
        flip(copy, place, offset=bootstate.COPIES[0] + 20)
    with qemu.Machine(device.board, copy) as machine:
        assert started(machine) == (Slot.A, False)


def test_with_no_boot_state_the_rescue_system_answers_as_the_device_and_reinstalls_it(device, copy, tmp_path):
    for offset in bootstate.COPIES:
        flip(copy, "bootstate", offset=offset + 20)
    with qemu.Machine(device.board, copy, second_disk=qemu.blank_disk(tmp_path / "second.img")) as machine:
        assert "rescue" in machine.expect(INSTALLER_WAITS, SLOW)[0]
        assert device.status(machine).rescue
        device.write(machine, generation=2)
        assert started(machine) == (Slot.A, False)
    assert (tmp_path / "second.img").stat().st_blocks == 0


def test_under_secure_boot_a_changed_kernel_leads_to_the_rescue_system(device, copy, enrolled):
    start, size = layout.fixed("kernelA").start, device.bundle(VERSIONS[0]).manifest.kernel.size
    with disks.opened(copy) as opened:
        program = opened.read(start, size)[rules.HEADER_SIZE :]
        opened.write(start, rules.with_header(program.replace(b"panic=10", b"panic=11")))
    with qemu.Machine(device.board, copy, secure_boot=enrolled) as machine:
        machine.expect(REFUSED.format("A"))
        assert "rescue" in machine.expect(INSTALLER_WAITS, SLOW)[0]


def test_under_secure_boot_an_upgraded_slot_starts_and_a_trial_with_another_key_does_not(device, disk, enrolled):
    foreign = secureboot.signed(device.bundle(VERSIONS[1]).manifest, secureboot.generate("another"))
    loaders.of(device.board, disk).enable(Slot.B, foreign.kernel_signature)
    arm_b(disk)
    with qemu.Machine(device.board, disk, secure_boot=enrolled) as machine:
        machine.expect(REFUSED.format("B"))
        assert started(machine) == (Slot.A, False)
        assert device.status(machine).release == device.recipe(VERSIONS[2]).id
        assert "Secure Boot is on" in device.shell(machine, "ctl check || true")


def test_a_corrupt_kernel_with_no_fallback_leads_to_the_rescue_system(device, copy):
    flip(copy, "kernelA", offset=units.MIB)
    with qemu.Machine(device.board, copy) as machine:
        machine.expect(r"slot A did not start \(CRC Error\)\s+monok8s: starting the rescue system")


@pytest.mark.parametrize("offset", [20, 20 * units.MIB], ids=["header", "program"])
def test_a_corrupt_kernel_leads_to_the_fallback(device, disk, offset):
    flip(disk, "kernelA", offset=offset)
    with qemu.Machine(device.board, disk) as machine:
        assert started(machine) == (Slot.B, False)


def test_a_flipped_bit_in_the_root_leads_to_the_fallback(device, disk):
    flip(disk, "rootfsA", b"BusyBox is a multi-call")
    with qemu.Machine(device.board, disk) as machine:
        machine.expect("slot A is marked bad", SLOW)
        assert started(machine) == (Slot.B, False)


def test_a_trial_that_cannot_be_erased_is_not_started(device, disk):
    arm_b(disk)
    with qemu.Machine(device.board, disk, bus="virtio", read_only=True) as machine:
        machine.expect(r"the trial cannot be erased, so it is not started\s+monok8s: starting slot A\n")


def test_the_watchdog_ends_a_trial_that_hangs(device, disk):
    arm_b(disk)
    with qemu.Machine(device.board, disk) as machine:
        assert started(machine) == (Slot.B, True)
        device.status(machine)
        device.shell(machine, "pkill -STOP -f '^/busybox sh /deadline'")
        assert started(machine) == (Slot.A, False)
        assert "reboot: Restarting" not in machine.console


def test_a_power_cut_at_any_point_of_an_upgrade_leaves_a_whole_slot(device, installed, upgraded, tmp_path):
    sweep.run(device, installed, upgraded, tmp_path)
