"""Real U-Boot and our kernel on arm64, from a blank disk through two upgrades to every way of damaging it."""

import json
import subprocess

import pytest

from monok8s.base import units
from monok8s.boot import disk as disks
from monok8s.boot.rules import bootstate
from monok8s.boot.uboot import scripts as uboot
from monok8s.model.slot import Slot
from support.lab import qemu, sweep
from support.lab.bootchain import (
    INSTALLER_WAITS,
    SLOW,
    STARTING,
    STOCK_ENVIRONMENT,
    VERSIONS,
    Device,
    arm_b,
    flip,
    keeps_firmware,
    started,
    with_firmware,
    writes,
)

pytestmark = pytest.mark.full


@pytest.fixture(scope="module")
def device(tmp_path_factory):
    return Device(tmp_path_factory.mktemp("boot-chain"))


@pytest.fixture(scope="module")
def installed(device):
    """Flashed from a USB stick, and booted once."""
    disk = with_firmware(qemu.blank_disk(device.folder / "installed.img"))
    device.recipe(VERSIONS[0])
    with qemu.Machine(device.board, disk, usb=device.medium("usb") / "installer.img") as machine:
        machine.stop_autoboot()
        machine.enter(uboot.usb_lines(device.board))
        device.flash(machine)
    with qemu.Machine(device.board, disk) as machine:
        device.settle(machine)
        device.shell(machine, "sync")
    return disk


def test_an_install_from_usb_boots_slot_a_with_a_verified_root(device, installed):
    assert keeps_firmware(installed)
    with qemu.Machine(device.board, installed, snapshot=True) as machine:
        assert started(machine) == (Slot.A, False)
        status = device.status(machine)
        assert (status.release, status.slot) == (device.recipe(VERSIONS[0]).id, "A")
        assert device.shell(machine, "uname -m") == "aarch64"
        assert device.shell(machine, "grep ' / ' /proc/mounts").startswith("/dev/mapper/root / erofs ro")
        assert device.shell(machine, "dmsetup status root").endswith(" verity V")
        assert device.shell(machine, "touch /usr/new 2>&1 || true").endswith("Read-only file system")
        assert device.shell(machine, "modprobe dummy && ls -d /sys/module/dummy")
        findings = json.loads(device.shell(machine, "ctl check --json || true"))["findings"]
        passed = {finding["name"] for finding in findings if finding["outcome"] == "ok"}
        assert passed >= {"port eth0", "clock", "RTC", "watchdog", "root", "boot state", "serial"}, findings


def test_the_installer_starts_over_tftp_and_flashes(device, tmp_path):
    disk = qemu.blank_disk(tmp_path / "disk.img")
    device.recipe(VERSIONS[0])
    with qemu.Machine(device.board, disk, tftp=device.medium("tftp")) as machine:
        machine.stop_autoboot()
        machine.enter(uboot.tftp_lines(device.board, server=qemu.TFTP_SERVER, address=""))
        device.flash(machine)
        assert started(machine) == (Slot.A, False)


def test_a_stock_boot_command_leads_from_a_prepared_disk_to_a_slot(device, tmp_path):
    files, disk = device.medium("recovery"), qemu.blank_disk(tmp_path / "disk.img")
    passes = "dd if=table.img of=$0 conv=notrunc && gzip -dc boot.img.gz | dd of=$0 bs=1M seek=32 conv=notrunc"
    subprocess.run(["sh", "-c", passes, disk], cwd=files, check=True, capture_output=True)
    environment = qemu.write_environment(tmp_path / "flash.img", STOCK_ENVIRONMENT)
    with qemu.Machine(device.board, disk, environment=environment) as machine:
        device.flash(machine)
        assert started(machine) == (Slot.A, False)
    assert qemu.read_environment(environment) == STOCK_ENVIRONMENT | {"bootcmd": uboot.bootcmd(device.board)}


def test_a_reset_environment_does_not_strand_the_board(device, installed, tmp_path):
    environment = qemu.write_environment(tmp_path / "flash.img", STOCK_ENVIRONMENT)
    with qemu.Machine(device.board, installed, environment=environment, snapshot=True) as machine:
        machine.expect("the stock boot command started the rescue system", SLOW)
        assert started(machine) == (Slot.A, False)


def test_new_releases_are_written_tried_and_committed(device, disk):
    with disks.opened(disk) as opened:
        assert opened.boot_state()[:2] == (Slot.A, Slot.B)
    with qemu.Machine(device.board, disk) as machine:
        assert started(machine) == (Slot.A, False)
        status = device.status(machine)
        assert (status.release, status.hop.stage) == (device.recipe(VERSIONS[2]).id, "finished")


def test_ten_early_power_cuts_and_a_normal_boot_write_nothing_but_data(device, disk, tmp_path):
    moments = ("reading the boot state", "starting slot A", "Loading ramdisk", "Starting kernel", "Linux version")
    moments += ("virtio_blk", "Run /init", "verity: sha256", "erofs.*mounted", "EXT4-fs.*mounted")
    for moment in moments:
        with qemu.Machine(device.board, disk, write_log=tmp_path / "writes") as machine:
            machine.expect(moment, SLOW)
        assert all(write.offset >= sweep.DATA for write in writes(tmp_path / "writes"))
    with qemu.Machine(device.board, disk, write_log=tmp_path / "writes") as machine:
        assert started(machine) == (Slot.A, False)
        device.settle(machine)
        device.shell(machine, "sync")
    assert min(write.offset for write in writes(tmp_path / "writes")) >= sweep.DATA


def test_one_bad_copy_of_the_boot_state_changes_nothing(device, disk):
    flip(disk, "bootstate", offset=bootstate.COPIES[0] + 20)
    with qemu.Machine(device.board, disk) as machine:
        assert started(machine) == (Slot.A, False)
        assert device.status(machine).slot == "A"


def test_two_bad_copies_lead_to_a_rescue_system_that_answers_as_the_device(device, disk):
    for copy in bootstate.COPIES:
        flip(disk, "bootstate", offset=copy + 20)
    with qemu.Machine(device.board, disk) as machine:
        assert "rescue" in machine.expect(INSTALLER_WAITS, SLOW)[0]
        assert device.status(machine).rescue


def test_a_corrupt_fit_leads_to_the_fallback(device, disk):
    flip(disk, "kernelA", offset=units.MIB)
    with qemu.Machine(device.board, disk) as machine:
        assert started(machine) == (Slot.B, False)
        assert device.status(machine).release == device.recipe(VERSIONS[1]).id


@pytest.mark.parametrize(
    "text", [b"BusyBox is a multi-call", b"from monok8s.cli.main import main"], ids=["init", "ctl"]
)
def test_a_flipped_bit_in_a_file_that_boot_reads_leads_to_the_fallback(device, disk, text):
    flip(disk, "rootfsA", text)
    with qemu.Machine(device.board, disk) as machine:
        machine.expect("slot A is marked bad", SLOW)
        assert started(machine) == (Slot.B, False)
        assert device.status(machine).slot == "B"


def test_a_trial_checks_even_the_files_that_no_boot_reads(device, disk):
    flip(disk, "rootfsB", b"GNU LESSER GENERAL PUBLIC LICENSE")
    arm_b(disk)
    with qemu.Machine(device.board, disk) as machine:
        machine.expect("slot B is damaged", SLOW)
        assert started(machine) == (Slot.A, False)


def test_the_watchdog_ends_a_trial_that_hangs(device, disk):
    arm_b(disk)
    with qemu.Machine(device.board, disk) as machine:
        assert started(machine) == (Slot.B, True)
        device.status(machine)
        device.shell(machine, "pkill -STOP -f '^/busybox sh /deadline'")
        assert started(machine) == (Slot.A, False)
        assert "reboot: Restarting" not in machine.console


@pytest.mark.parametrize("named", ["vda", "vdb"], ids=["a copy", "another install under its name"])
def test_a_second_disk_with_the_same_labels_is_not_used(device, disk, tmp_path, named):
    second = qemu.copy_disk(disk, tmp_path / "second.img")
    if named == "vdb":
        with disks.opened(second) as opened:
            opened.set_boot_state(opened.boot_state()._replace(install="another"))
    untouched = second.stat().st_mtime_ns
    with qemu.Machine(device.board, disk, second_disk=second) as machine:
        machine.stop_autoboot()
        machine.enter([f"setenv monok8s_args monok8s.disk={named}", uboot.bootcmd(device.board)])
        assert machine.expect(STARTING, SLOW)["disk"] == "vda"
        device.status(machine)
        assert device.shell(machine, "sync; ls /sys/block/vdb/vdb4/holders /sys/fs/ext4 | grep vd.7") == "vda7"
    assert second.stat().st_mtime_ns == untouched
    second.unlink()


def test_a_power_cut_at_any_point_of_an_upgrade_leaves_a_whole_slot(device, installed, upgraded, tmp_path):
    sweep.run(device, installed, upgraded, tmp_path)
