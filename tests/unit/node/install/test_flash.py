import hashlib
import io
import itertools
import os
import struct
import subprocess
import zlib

import pytest
from msgspec.structs import replace

from monok8s.base import documents, files, paths
from monok8s.base.errors import Failure
from monok8s.boot import disk as disks
from monok8s.boot import filesystems, records
from monok8s.boot.rules import bootstate, layout
from monok8s.install import flash
from monok8s.install.rules import install
from monok8s.model.slot import Slot
from monok8s_pulumi.workstation import boards
from support.bundles import flipped, make_bundle, output, tool
from support.releases import VPP_BOARD

MIB = 1 << 20
SMALLEST = 10_817 * MIB
KERNEL_A, ROOT_A, DATA = 320 * MIB, 448 * MIB, 6720 * MIB


class PowerCut(Exception):
    pass


def resize(path, size):
    path.touch()
    os.truncate(path, size)


@pytest.fixture
def disk(tmp_path):
    for name in ("sfdisk", "mkfs.ext4", "wipefs"):
        tool(name)
    path = tmp_path / "disk"
    resize(path, SMALLEST)
    yield path
    path.unlink()


def read(path, offset, size):
    with path.open("rb") as file:
        return os.pread(file.fileno(), size, offset)


def write(path, offset, data):
    with path.open("r+b") as file:
        os.pwrite(file.fileno(), data, offset)


def digest(path):
    """Of all that is not a hole or zeros, so that gigabytes take no time."""
    found, offset = hashlib.sha256(), 0
    with path.open("rb") as file:
        while True:
            try:
                offset = os.lseek(file.fileno(), offset, os.SEEK_DATA) // MIB * MIB
            except OSError:
                return found.hexdigest()
            if (piece := os.pread(file.fileno(), MIB, offset)) != bytes(len(piece)):
                found.update(b"%d" % offset + piece)
            offset += MIB


def do_flash(path, bundle, *, stack="ours", device="cp1", generation=1, wipe="", stream=None):
    identity = install.Identity(stack=stack, device=device, generation=generation)
    request = install.FlashRequest(
        claim=install.Claim(identity=identity, disk=str(path), wipe=wipe),
        manifest=bundle.manifest,
        cluster_env=f"MKS_HOSTNAME={device}\n",
        host_key="host key\n",
        authorized_keys=("one", "two"),
        release_key="release key",
    )
    flash.flash(request, io.BytesIO(bundle.stream if stream is None else stream))


def refusal(path, bundle, **claim):
    before = digest(path)
    with pytest.raises(Failure) as caught:
        do_flash(path, bundle, **claim)
    assert digest(path) == before
    return str(caught.value)


def boots(path):
    with disks.opened(path) as disk:
        return bootstate.choose(disk.read_record, disk.erase_record)


def on_data(path, command):
    return output("debugfs", "-R", command, f"{path}?offset={DATA}").decode()


def assert_installed(path, bundle):
    assert boots(path) == (Slot.A, False)
    assert flash.survey(path).install.finished
    for offset, data in zip((KERNEL_A, ROOT_A), bundle.plain.values(), strict=True):
        assert read(path, offset, len(data)) == data
    assert on_data(path, "cat /config/cluster.env") == "MKS_HOSTNAME=cp1\n"


def gpt(path, lba):
    header = read(path, lba * 512, 92)
    magic, crc, own, other, first, table, count, size, table_crc = struct.unpack("<8s8xI4xQQQ24xQIII", header)
    entries = read(path, table * 512, count * size)
    assert (magic, own, size) == (b"EFI PART", lba, 128)
    assert (crc, table_crc) == (zlib.crc32(header[:16] + bytes(4) + header[20:]), zlib.crc32(entries))
    rows = [(n.decode("utf-16-le").rstrip("\0"), a, b) for a, b, n in struct.iter_unpack("<32xQQ8x72s", entries)]
    return {"other": other, "first": first, "table": table, "rows": rows}


def test_the_boards_emmc_gets_the_final_layout_and_keeps_its_firmware(disk, bundle):
    resize(disk, 62_160_896 * 512)
    firmware = b"firmware" * ((0x2000000 - 0x1000) // 8)
    write(disk, 0x1000, firmware)
    do_flash(disk, bundle)
    rows = [
        ("boot", 65_536, 589_823),
        ("bootstate", 589_824, 655_359),
        ("kernelA", 655_360, 917_503),
        ("rootfsA", 917_504, 7_208_959),
        ("kernelB", 7_208_960, 7_471_103),
        ("rootfsB", 7_471_104, 13_762_559),
        ("data", 13_762_560, 62_158_847),
        ("", 0, 0),
    ]
    assert gpt(disk, 1) == {"other": 62_160_895, "first": 65_536, "table": 2, "rows": rows}
    assert gpt(disk, 62_160_895)["rows"] == rows
    assert zlib.crc32(read(disk, 0x1000, len(firmware))) == zlib.crc32(firmware)
    assert_installed(disk, bundle)


def test_replacing_a_vendors_table_keeps_the_firmware(disk, bundle):
    output("sfdisk", "--no-reread", "--no-tell-kernel", disk, stdin=b"label: gpt\nstart=65536, size=2048\n")
    write(disk, 0x4400, b"firmware" * 100_000)
    before = zlib.crc32(read(disk, 0x1000, 0x1FFF000))
    do_flash(disk, bundle, wipe=flash.survey(disk).fingerprint)
    assert zlib.crc32(read(disk, 0x1000, 0x1FFF000)) == before
    assert len(gpt(disk, 1)["rows"]) == 8


def test_the_data_partition_holds_the_keys_with_private_modes(disk, bundle):
    do_flash(disk, bundle)
    assert on_data(disk, "cat /ssh/authorized_keys") == "one\ntwo\n"
    assert on_data(disk, "cat /config/release.pub") == "release key\n"
    for file, mode in {"/ssh/host_key": "0600", "/config/cluster.env": "0600", "/": "0755"}.items():
        assert f"Mode:  {mode}" in on_data(disk, f"stat {file}")


@pytest.mark.parametrize("size", [0, 4 * MIB, SMALLEST - 512])
def test_a_small_disk_is_refused_before_a_write(disk, bundle, size):
    resize(disk, size)
    assert "use a larger one" in refusal(disk, bundle)
    assert disk.stat().st_size == size


def test_a_missing_disk_is_not_created(tmp_path, bundle):
    with pytest.raises(Failure, match="has no disk"):
        do_flash(tmp_path / "absent", bundle)
    assert not (tmp_path / "absent").exists()


def test_an_image_larger_than_its_partition_is_refused_before_a_write(disk, bundle):
    manifest = replace(bundle.manifest, kernel=replace(bundle.manifest.kernel, size=128 * MIB + 1))
    assert "kernelA holds 134217728" in refusal(disk, bundle._replace(manifest=manifest))


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda stream: flipped(stream, 100), "kernel.zst is cut off or changed"),
        (lambda stream: flipped(stream, -100), "root.zst is cut off or changed"),
        (lambda stream: stream[:-100], "ended 100 bytes early"),
        (lambda _: make_bundle(seed=1).stream, "kernel.zst is cut off or changed"),
    ],
    ids=["kernel changed", "root changed", "cut off", "another build"],
)
def test_a_damaged_image_leaves_a_disk_that_does_not_boot(disk, bundle, damage, message):
    with pytest.raises(Failure, match=message):
        do_flash(disk, bundle, stream=damage(bundle.stream))
    assert boots(disk) is None
    assert not flash.survey(disk).install.finished


def cut_after(monkeypatch, count):
    writes = itertools.count(1)

    def counted(action):
        def wrapper(*arguments, **options):
            result = action(*arguments, **options)
            if arguments[0] != "wipefs" and next(writes) == count:
                raise PowerCut
            return result

        return wrapper

    monkeypatch.setattr(disks.Disk, "write", counted(disks.Disk.write))
    for module in (flash, records, filesystems):
        monkeypatch.setattr(module, "run", counted(module.run))


def test_a_flash_cut_after_any_write_is_redone_or_recognised(disk, bundle):
    outcomes = []
    for count in itertools.count(1):
        resize(disk, 0)
        resize(disk, SMALLEST)
        with pytest.MonkeyPatch.context() as patch:
            cut_after(patch, count)
            try:
                do_flash(disk, bundle)
                break
            except PowerCut:
                pass
        left, bootable = flash.survey(disk).install, bool(boots(disk))
        do_flash(disk, bundle)
        assert_installed(disk, bundle)
        assert (flash.survey(disk).install.nonce == left.nonce) == bootable
        outcomes.append(bootable)
    assert outcomes == [False] * 9 + [True] * 3


@pytest.mark.parametrize("count", [1, 2, 3, 4])
@pytest.mark.parametrize("stack", ["ours", "theirs"])
def test_an_old_system_never_boots_under_the_identity_of_a_cut_reflash(disk, bundle, count, stack):
    do_flash(disk, bundle, stack=stack)
    old, new = flash.survey(disk), make_bundle(seed=1)
    with pytest.MonkeyPatch.context() as patch, pytest.raises(PowerCut):
        cut_after(patch, count)
        do_flash(disk, new, generation=2, wipe=old.fingerprint)
    assert boots(disk) is None or flash.survey(disk).install == old.install
    do_flash(disk, new, generation=2, wipe=old.fingerprint)
    assert_installed(disk, new)


@pytest.mark.parametrize("damaged", [(), bootstate.COPIES], ids=["sound", "both boot states damaged"])
def test_a_finished_install_is_kept_whatever_the_release(disk, bundle, damaged):
    do_flash(disk, bundle)
    for offset in damaged:
        write(disk, 288 * MIB + offset, b"rot")
    before = digest(disk)
    do_flash(disk, make_bundle("v1.34.3+00000000"), wipe=flash.survey(disk).fingerprint)
    assert digest(disk) == before


def test_only_a_higher_generation_flashes_again(disk, bundle):
    do_flash(disk, bundle, generation=2)
    with disks.opened(disk) as opened:
        opened.write_record(bootstate.TRIAL, bootstate.trial_mark(Slot.B))
        opened.write_record(bootstate.BAD[Slot.A], bootstate.bad_mark(Slot.A))
    before, new = digest(disk), make_bundle(seed=1)
    do_flash(disk, new, generation=1)
    assert digest(disk) == before
    do_flash(disk, new, generation=3)
    assert_installed(disk, new)


@pytest.mark.parametrize(
    ("offset", "data"),
    [(510, b"\x55\xaa"), (32 * MIB + 9, b"photos"), (SMALLEST - 512, b"raid"), (0x10040, b"_BHRfS_M")],
    ids=["mbr", "first partition", "last sector", "btrfs in the firmware area"],
)
def test_foreign_data_is_refused(disk, bundle, offset, data):
    write(disk, offset, data)
    assert "holds data that monok8s did not write" in refusal(disk, bundle)


def test_flash_that_is_erased_to_ones_counts_as_blank(disk):
    for offset in (0, 32 * MIB, 288 * MIB, SMALLEST - MIB):
        write(disk, offset, b"\xff" * MIB)
    assert not flash.survey(disk).holds_data


def test_another_stacks_or_devices_install_is_refused(disk, bundle):
    do_flash(disk, bundle)
    assert "cp1 of another stack (ours)" in refusal(disk, bundle, stack="theirs", generation=9)
    assert "this stack's device cp1" in refusal(disk, bundle, device="w1", generation=9)


def test_the_printed_fingerprint_wipes_once(disk, bundle):
    do_flash(disk, bundle, stack="theirs")
    fingerprint = refusal(disk, bundle).split()[-1]
    do_flash(disk, bundle, wipe=fingerprint)
    assert flash.survey(disk).install.identity.stack == "ours"
    do_flash(disk, bundle, stack="theirs", wipe=refusal(disk, bundle, stack="theirs").split()[-1])
    assert "names another disk, or this one before it last changed" in refusal(disk, bundle, wipe=fingerprint)


@pytest.fixture
def with_boot(tmp_path):
    (tmp_path / "files/boot").mkdir(parents=True)
    (tmp_path / "files/boot.scr").write_text("the script")
    return make_bundle(boot=subprocess.check_output(["tar", "-cC", tmp_path / "files", "."]))


def on_boot(path, command):
    return output("debugfs", "-R", command, f"{path}?offset={32 * MIB}").decode()


def test_the_rescue_system_gets_the_devices_own_keys_and_address(disk, with_boot):
    do_flash(disk, with_boot)
    assert on_boot(disk, "cat /boot.scr") == "the script"
    seed = documents.decode(on_boot(disk, "cat /boot/seed.json"), install.Seed, "the seed")
    assert seed == install.Seed(authorized_key="one\ntwo", host_key="host key\n", address="10.0.0.10/24")
    assert "Mode:  0600" in on_boot(disk, "stat /boot/seed.json")
    assert not {"has_journal", "metadata_csum", "64bit"} & set(on_boot(disk, "features").split())


def test_damaged_boot_files_leave_an_unfinished_install(disk, with_boot):
    with pytest.raises(Failure, match=r"boot\.zst is cut off or changed"):
        do_flash(disk, with_boot, stream=flipped(with_boot.stream, -20))
    assert boots(disk) is None


def test_a_disk_with_only_the_rescue_system_is_blank_until_it_has_another_partition(disk):
    output("sfdisk", "--quiet", disk, stdin=layout.rescue_only_script().encode())
    assert not flash.survey(disk).holds_data
    output("sfdisk", "--quiet", "--append", disk, stdin=b"size=1GiB")
    assert flash.survey(disk).holds_data


def test_a_lone_boot_partition_of_someone_elses_is_data(disk):
    output("sfdisk", "--quiet", disk, stdin=layout.rescue_only_script().replace("label-id", "#").encode())
    assert flash.survey(disk).holds_data


@pytest.fixture
def installer_of(tmp_path, monkeypatch):
    def start(name):
        monkeypatch.setattr(paths, "INSTALLER_BOARD", tmp_path / "board.json")
        files.save(paths.INSTALLER_BOARD, boards.described(name))

    return start


def made_for(bundle, board):
    return bundle._replace(
        manifest=replace(bundle.manifest, board=board.name, machine=board.machine, architecture=board.architecture)
    )


@pytest.mark.parametrize("changes", [{"name": "qemu-arm64", "machine": "qemu-arm64"}, {"architecture": "amd64"}])
def test_a_bundle_for_other_hardware_is_refused_unwritten(disk, bundle, installer_of, changes):
    installer_of("mono-gateway")
    other = replace(boards.described("mono-gateway"), **changes)
    said = refusal(disk, made_for(bundle, other))
    assert f"is for the board {other.name} ({other.architecture}), and this installer is for mono-gateway" in said


@pytest.mark.parametrize(
    "board",
    [
        boards.described("mono-gateway-sdk"),
        boards.find(VPP_BOARD).board,
        replace(boards.described("mono-gateway"), machine=None),
    ],
    ids=["sdk", "vpp", "of-3631a2f"],
)
def test_one_installer_flashes_every_board_of_its_hardware(disk, bundle, installer_of, board):
    installer_of("mono-gateway")
    do_flash(disk, made_for(bundle, board))
    assert_installed(disk, bundle)
