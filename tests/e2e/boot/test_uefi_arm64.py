"""The UEFI chain on arm64: under EDK2, and on a Raspberry Pi under Debian's U-Boot."""

import itertools
import os
import subprocess
import tarfile
from functools import partial

import pytest

from monok8s.base import documents, units
from monok8s.boot import disk as disks
from monok8s.install.rules import install
from monok8s.model.slot import Slot
from monok8s.release import images
from monok8s_pulumi.build import export
from monok8s_pulumi.build.media import medium
from support.lab import qemu
from support.lab.bootchain import NAME, SLOW, VERSIONS, Device, arm_b, flip, started

pytestmark = pytest.mark.full
# QEMU lacks these, and Linux then panics.
_ABSENT = ("interrupt-controller@7ef00100", "hdmi@7ef00700", "hdmi@7ef05700", "clock@7ef00000")
_ABSENT += ("i2c@7ef04500", "i2c@7ef09500")
# Its watchdog resets the machine as soon as it is armed. softdog takes its place.
_ABSENT += ("watchdog@7e100000",)


def test_a_machine_with_edk2_is_flashed_from_a_cd_and_softdog_ends_a_trial_that_hangs(tmp_path):
    device = Device(tmp_path, "uefi-arm64")
    disk = qemu.blank_disk(tmp_path / "disk.img")
    device.recipe(VERSIONS[0])
    with qemu.Machine(device.board, disk, cd=device.medium("usb") / "installer.img") as machine:
        device.flash(machine)
    try_a_copy(device, disk)
    with qemu.Machine(device.board, disk) as machine:
        assert started(machine) == (Slot.B, True)
        device.status(machine)
        assert device.shell(machine, "cat /sys/class/watchdog/watchdog0/identity") == "Software Watchdog"
        assert device.shell(machine, "dmsetup status root").endswith(" verity V")
        device.shell(machine, "pkill -STOP -f '^/busybox sh /deadline'")
        assert started(machine) == (Slot.A, False)
    disk.unlink()


def try_a_copy(device, disk):
    bundle = device.bundle(VERSIONS[0])
    with disks.opened(disk) as opened:
        for image, partition in bundle.manifest.placed(Slot.B):
            images.write(opened, image, partition, bundle.content(image))
    arm_b(disk)


def boot_files(device, out):
    bundle = device.bundle(VERSIONS[0])
    export.unpack(bundle.folder, bundle.manifest.boot, archive := device.folder / "boot.tar")
    with tarfile.open(archive) as tar:
        tar.extractall(out, filter="data")
    return out


def card_of(device):
    bundle, keys = device.bundle(VERSIONS[0]), device.keys
    request = install.FlashRequest(
        claim=install.Claim(identity=install.Identity(stack=keys.stack_id, device=NAME, generation=1), disk=""),
        manifest=bundle.manifest,
        cluster_env=f"MKS_HOSTNAME={NAME}\n",
        host_key=keys.host(NAME).private,
        authorized_keys=(keys.access.public,),
        release_key=keys.release.public,
    )
    given = itertools.chain([documents.encode(request) + b"\n"], *map(bundle.content, bundle.manifest.files))
    medium.make(device.board_folder, given, "raw", device.folder)
    # QEMU takes only a power of two.
    os.truncate(device.folder / "disk", 16 * units.GIB)
    return device.folder / "disk"


@pytest.fixture(scope="module")
def pi(tmp_path_factory):
    """A Pi 4's disk, whose slot B is a copy of A, and the files that QEMU starts."""
    device = Device(tmp_path_factory.mktemp("pi"), "rpi4")
    disk, files = card_of(device), boot_files(device, device.folder / "files")
    (tree := files / "qemu.dtb").write_bytes((files / "bcm2711-rpi-4-b.dtb").read_bytes())
    for node in _ABSENT:
        subprocess.run(["fdtput", "-ts", tree, f"/soc/{node}", "status", "disabled"], check=True)
    # QEMU has the card where a Pi has its Wi-Fi, and lacks the pin that powers that.
    subprocess.run(["fdtput", "-d", tree, "/soc/mmc@7e300000", "mmc-pwrseq"], check=True)
    # Its only USB is the controller of the power socket.
    subprocess.run(["fdtput", "-ts", tree, "/soc/usb@7e980000", "dr_mode", "host"], check=True)
    try_a_copy(device, disk)
    yield partial(qemu.Machine, device.board, disk, raspberry_pi=files), disk
    disk.unlink()


def test_a_pi_4_tries_a_slot_of_its_card_once(pi):
    """Linux cannot read much of QEMU's card, so the rest is shown from USB."""
    switch_on, disk = pi
    arm_b(disk)
    for choice in ("B on trial", "A"):
        with switch_on() as machine:
            assert machine.expect(r"monok8s: starting slot (.*)\n", SLOW)[1] == choice


def test_a_pi_4_starts_a_trial_from_usb(pi):
    switch_on, disk = pi
    arm_b(disk)
    with switch_on(bus="usb") as machine:
        machine.replug()
        assert started(machine) == (Slot.B, True)


def test_a_pi_4_returns_by_itself_from_a_trial_whose_root_is_changed(pi):
    switch_on, disk = pi
    flip(disk, "rootfsB", offset=1 << 20)
    arm_b(disk)
    with switch_on(bus="usb") as machine:
        machine.replug()
        machine.expect("slot B is damaged; rebooting", SLOW)
        machine.expect("stop autoboot", SLOW)
        machine.replug()
        assert started(machine) == (Slot.A, False)


def test_a_pi_5_has_the_files_that_its_firmware_reads(tmp_path):
    files = boot_files(Device(tmp_path, "rpi5"), tmp_path / "files")
    config = dict(line.split("=") for line in (files / "config.txt").read_text().split())
    assert b"U-Boot 20" in (files / config["kernel"]).read_bytes()
    assert (config["os_check"], (files / "EFI/BOOT/BOOTAA64.EFI").read_bytes()[:2]) == ("0", b"MZ")
    for name, chip in (("bcm2712", b"c0"), ("bcm2712-d", b"d0"), ("bcm2712d0", b"d0")):
        tree = (files / f"{name}-rpi-5-b.dtb").read_bytes()
        assert b"raspberrypi,rp1-gem" in tree and b"brcm,bcm2712%s-pinctrl" % chip in tree
