"""Real U-Boot and our kernel on arm64, from a blank disk through two upgrades to every way of damaging it."""

import itertools
import json
import mmap
import random
import re
import subprocess
from collections import Counter

import pytest

from monok8s.base import units
from monok8s.boot import disk as disks
from monok8s.boot.rules import bootstate, layout
from monok8s.boot.uboot import scripts as uboot
from monok8s.model.slot import Slot
from monok8s.release import images
from support import depot
from support.lab import qemu, writelog
from support.lab.bootchain import (
    FIRMWARE,
    INSTALLER_WAITS,
    SLOW,
    STARTING,
    STOCK_ENVIRONMENT,
    VERSIONS,
    Device,
    keeps_firmware,
    with_firmware,
)

pytestmark = pytest.mark.full
DATA = layout.data(12 << 30).start
SAMPLES = 5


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


@pytest.fixture(scope="module")
def upgraded(device, installed):
    """Two upgrades later, the second over its own fallback, with every write on record."""
    disk = qemu.copy_disk(installed, device.folder / "upgraded.img")
    for version in VERSIONS:
        device.recipe(version)
    with depot.serving("127.0.0.1", device.depot_file) as url:
        port = int(url.rpartition(":")[2])
        with qemu.Machine(device.board, disk, http_port=port, write_log=device.folder / "writes") as machine:
            machine.expect(STARTING, SLOW)
            device.settle(machine)
            for version, slot in zip(VERSIONS[1:], "BA", strict=True):
                started = device.upgrade(machine, version)
                assert started.group("release", "slot", "trial") == (device.recipe(version).id, slot, " on trial")
            device.shell(machine, "sync")
    return disk


@pytest.fixture
def disk(upgraded, tmp_path):
    """Slot A is committed, and B is its fallback."""
    yield qemu.copy_disk(upgraded, tmp_path / "disk.img")
    (tmp_path / "disk.img").unlink()


def started(machine):
    found = machine.expect(STARTING, SLOW)
    return bootstate.Choice(Slot(found["slot"]), trial=bool(found["trial"]))


def flip(disk, partition, text=b"", offset=0):
    """One bit at each place that holds the text, or at the offset."""
    start, size = layout.fixed(partition)[1:]
    with disk.open("r+b") as file, mmap.mmap(file.fileno(), min(size, 1 << 30), offset=start) as content:
        places = [found.start() for found in re.finditer(re.escape(text), content)] if text else [offset]
        assert places
        for place in places:
            content[place] ^= 1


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


def writes(log):
    return [entry for entry in writelog.entries(log) if isinstance(entry, writelog.Write)]


def test_ten_early_power_cuts_and_a_normal_boot_write_nothing_but_data(device, disk, tmp_path):
    moments = ("reading the boot state", "starting slot A", "Loading ramdisk", "Starting kernel", "Linux version")
    moments += ("virtio_blk", "Run /init", "verity: sha256", "erofs.*mounted", "EXT4-fs.*mounted")
    for moment in moments:
        with qemu.Machine(device.board, disk, write_log=tmp_path / "writes") as machine:
            machine.expect(moment, SLOW)
        assert all(write.offset >= DATA for write in writes(tmp_path / "writes"))
    with qemu.Machine(device.board, disk, write_log=tmp_path / "writes") as machine:
        assert started(machine) == (Slot.A, False)
        device.settle(machine)
        device.shell(machine, "sync")
    assert min(write.offset for write in writes(tmp_path / "writes")) >= DATA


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


def arm_b(disk):
    with disks.opened(disk) as opened:
        opened.write_record(bootstate.TRIAL, bootstate.trial_mark(Slot.B))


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


class Judge:
    """Which release a slot holds whole. It hashes a slot again only after a write to it."""

    def __init__(self, opened, manifests):
        self._disk, self._manifests, self._known = opened, manifests, {}

    def note(self, state):
        for slot in Slot:
            if any(state.touches(*layout.fixed(f"{part}{slot}")[1:]) for part in ("kernel", "rootfs")):
                self._known.pop(slot, None)

    def release(self, slot):
        if slot not in self._known:
            whole = (
                m.id for m in self._manifests if all(images.is_written(self._disk, *pair) for pair in m.placed(slot))
            )
            self._known[slot] = next(whole, None)
        return self._known[slot]


def choice(records):
    after = dict(records)
    return bootstate.choose(after.__getitem__, lambda offset: after.update({offset: bootstate.ERASED}))


def test_a_power_cut_at_any_point_of_an_upgrade_leaves_a_whole_slot(device, installed, upgraded, tmp_path):
    log, disk = device.folder / "writes", qemu.copy_disk(installed, tmp_path / "disk.img")
    spans = [entry.span if isinstance(entry, writelog.Write) else None for entry in writelog.entries(log)]
    boot = layout.fixed("boot")
    assert min(span.start for span in spans if span) >= boot.start + boot.size > FIRMWARE.stop
    boundaries = sum(1 for last, entry in itertools.pairwise(spans) if last and not entry)
    sampled = set(random.Random(0).sample(range(3 * boundaries), SAMPLES))
    _, records_start, records_size = layout.fixed("bootstate")
    counts, seen = Counter(), set()
    with disks.opened(disk) as opened:
        judge = Judge(opened, [device.bundle(version).manifest for version in VERSIONS])
        for number, state in enumerate(
            writelog.replay(log, disk, singly=range(records_start, records_start + records_size))
        ):
            judge.note(state)
            offsets = (*bootstate.COPIES, bootstate.TRIAL, *bootstate.BAD.values())
            records = {offset: opened.read_record(offset) for offset in offsets}
            chosen, stored = choice(records), bootstate.state(records.__getitem__)
            assert chosen and stored, state
            # Not only the slot that starts, but each that a further cut or failure could lead to.
            assert all(judge.release(slot) for slot in {chosen.slot, stored.committed, stored.fallback} - {None}), state
            counts["torn" if state.tear else "whole"] += 1
            kind = tuple(record if bootstate.unpack(record) else any(record) for record in records.values())
            if kind in seen and number not in sampled:
                continue
            counts["sampled" if kind in seen else "distinct"] += 1
            with qemu.Machine(device.board, disk, snapshot=True) as machine:
                found = machine.expect(STARTING, SLOW)
                assert (found["slot"], bool(found["trial"])) == chosen, state
                assert found["release"] == judge.release(chosen.slot)
                if kind in seen:
                    device.settle(machine)
            seen.add(kind)
    print(f"writes {state.writes}, flushes {state.flushes}, states {dict(counts)}")
    assert counts["distinct"] >= 10
    with disks.opened(disk) as replayed, disks.opened(upgraded) as real:
        assert replayed.read(DATA, 256 << 20) == real.read(DATA, 256 << 20), "the log is not the whole record"
    disk.unlink()
