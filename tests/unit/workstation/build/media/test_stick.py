"""Which disks are written: judged on a made-up sysfs, and written on loop devices of the test's own files."""

import os
import random
import subprocess
from pathlib import Path

import pytest

from monok8s.base.errors import Failure
from monok8s.base.units import GIB, MIB
from monok8s_pulumi.build.media import stick

ON_USB = "sys/devices/pci0000:00/usb2/2-1/block/sdq"
DEVICE = Path("/dev/sdq")


def machine(root, changes=None, place=ON_USB):
    own = {"dev": "65:0", "size": 8 * GIB // 512, "removable": 0, "device/vendor": "Acme  ", "device/model": "Stick"}
    own |= {"sdq1/partition": 1, "sdq1/dev": "65:1", "/proc/self/mountinfo": "1 0 65:10 / / rw - ext4 /dev/sdqa1 rw"}
    for name, text in (own | (changes or {})).items():
        file = root / name[1:] if name.startswith("/") else root / place / name
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(f"{text}\n")
    links = {"sys/dev/block/65:0": place, "sys/dev/block/65:1": f"{place}/sdq1", "dev/disk/by-uuid/AB-CD": "dev/sdq1"}
    for link, target in links.items():
        (root / link).parent.mkdir(parents=True, exist_ok=True)
        (root / link).symlink_to(root / target)
    return root


def examine(root, minor=0):
    return stick.examine(DEVICE, os.makedev(65, minor), 256 * MIB, root)


def test_a_free_stick_is_shown_with_its_model_and_size(tmp_path):
    listed = {"/etc/fstab": "#UUID=AB-CD /boot vfat\nUUID=AB-CD /media/usb vfat noauto"}
    assert str(examine(machine(tmp_path, listed))) == "/dev/sdq (Acme Stick, 8.0 GiB)"


REFUSED = {
    "mounted": ({"/proc/self/mountinfo": "2 1 65:0 / /a rw - vfat /dev/root rw"}, "sdq is mounted at /a"),
    "partition-mounted": ({"/proc/self/mountinfo": "2 1 65:1 / /a rw shared:1 - vfat x rw"}, "sdq1 is mounted at /a"),
    "btrfs": ({"/proc/self/mountinfo": "2 1 0:33 / / rw - btrfs /dev/disk/by-uuid/AB-CD rw"}, "sdq1 is mounted at /"),
    "swap": ({"/proc/swaps": "Filename Type Size\n/dev/sdq1 partition 1"}, "sdq1 is in use as swap"),
    "raid": ({"holders/md0": ""}, "sdq is held by md0"),
    "lvm": ({"sdq1/holders/dm-0": ""}, "sdq1 is held by dm-0"),
    "fstab": ({"/etc/fstab": 'UUID="AB-CD" /boot vfat noauto'}, "system disk"),
    "small": ({"size": 100 * MIB // 512}, "holds 100 MiB and needs 256"),
    "12-tb": ({"size": 12 * 10**12 // 512}, "too large for a stick"),
    "500-gb": ({"size": 500 * 10**9 // 512}, "too large for a stick"),
    "locked": ({"ro": 1}, "read-only"),
    "4k": ({"queue/logical_block_size": 4096}, "not of 512 bytes"),
}


@pytest.mark.parametrize(("changes", "words"), REFUSED.values(), ids=REFUSED)
def test_a_disk_in_use_or_unfit_is_refused(changes, words, tmp_path):
    with pytest.raises(Failure, match=f"refusing to write /dev/sdq .Acme Stick.*{words}"):
        examine(machine(tmp_path, changes))


def test_a_stick_of_256_gb_is_taken(tmp_path):
    assert examine(machine(tmp_path, {"size": 256 * 10**9 // 512})).size == 256 * 10**9


def test_a_built_in_disk_is_refused_though_nothing_uses_it(tmp_path):
    with pytest.raises(Failure, match="system disk"):
        examine(machine(tmp_path, place="sys/devices/pci0000:00/ata1/block/sdq"))


def test_a_partition_is_refused(tmp_path):
    with pytest.raises(Failure, match=r"is a partition; name the whole disk, /dev/sdq$"):
        examine(machine(tmp_path), minor=1)


@pytest.mark.parametrize(("name", "words"), [("missing", "there is no"), (".", "is not a disk")])
def test_what_is_no_device_is_refused(name, words, tmp_path):
    with pytest.raises(Failure, match=words):
        stick.find(tmp_path / name, MIB)


@pytest.fixture
def loop(tmp_path):
    backing = tmp_path / "backing"
    backing.write_bytes(b"\xaa" * 8 * MIB)
    (tmp_path / "image").write_bytes(random.randbytes(2 * MIB + 512))
    try:
        device = Path(subprocess.check_output(["losetup", "--find", "--show", backing], text=True).strip())
    except (OSError, subprocess.CalledProcessError):
        pytest.skip("no loop device can be had")
    yield device, backing, tmp_path / "image"
    subprocess.run(["losetup", "--detach", device], check=True)


def test_the_image_is_written_and_an_old_backup_table_erased(loop):
    device, backing, image = loop
    stick.write(image, stick.find(device, MIB))
    assert backing.read_bytes() == image.read_bytes().ljust(7 * MIB, b"\xaa") + bytes(MIB)


def test_a_disk_that_another_program_holds_is_not_written(loop):
    device, backing, image = loop
    chosen = stick.find(device, MIB)
    with os.fdopen(os.open(device, os.O_RDONLY | os.O_EXCL)), pytest.raises(Failure, match="another program"):
        stick.write(image, chosen)
    assert set(backing.read_bytes()) == {0xAA}


def test_a_disk_that_changed_during_the_build_is_not_written(loop):
    device, backing, image = loop
    chosen = stick.find(device, MIB)
    os.truncate(backing, 7 * MIB)
    subprocess.run(["losetup", "--set-capacity", device], check=True)
    with pytest.raises(Failure, match="has changed"):
        stick.write(image, chosen)
    assert set(backing.read_bytes()) == {0xAA}


def test_an_image_larger_than_the_disk_is_not_written(loop):
    device, backing, image = loop
    os.truncate(image, 9 * MIB)
    with pytest.raises(Failure, match="holds 8 MiB and needs 9"):
        stick.write(image, stick.find(device, MIB))
    assert set(backing.read_bytes()) == {0xAA}


def test_a_stick_that_loses_what_is_written_is_reported(loop, monkeypatch):
    device, backing, image = loop
    flush = os.fsync

    def flush_and_lose(descriptor):
        flush(descriptor)
        with backing.open("r+b") as file:
            file.write(bytes(512))

    monkeypatch.setattr(os, "fsync", flush_and_lose)
    with pytest.raises(Failure, match="reads back other bytes"):
        stick.write(image, stick.find(device, MIB))
