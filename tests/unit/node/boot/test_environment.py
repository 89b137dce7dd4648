import shutil
import zlib

import pytest
from msgspec.structs import replace

from monok8s.base import paths
from monok8s.base.errors import Failure
from monok8s.boot import disk as disks
from monok8s.boot.rules import bootstate
from monok8s.boot.uboot import environment
from monok8s.boot.uboot.environment import Environment
from monok8s.install import installer
from monok8s.install.rules import install
from monok8s.model.hardware import EnvironmentCopy
from monok8s.model.slot import Slot
from monok8s.system.rules import cmdline
from support import bundles
from unit.node import board
from unit.node.board import BOOTCMD, HARDWARE, MONO, STOCK

COPIES = HARDWARE.environment
OLD, OURS = board.environment(STOCK), board.environment(STOCK | {"bootcmd": BOOTCMD})
DAMAGED = OLD[:100] + b"!" + OLD[101:]
writes = pytest.mark.skipif(not shutil.which("fw_setenv", path=bundles.PATH), reason="needs fw_setenv")


@pytest.mark.parametrize("number", [2, 3])
def test_the_environment_is_found_by_its_label_and_each_config_has_one_line(tmp_path, number):
    board.add_environments(tmp_path, OLD, OLD, number)
    assert [Environment.find(copy, tmp_path).config for copy in COPIES] == [
        f"{tmp_path}/dev/mtd{number} 0x0 0x2000 0x10000\n",
        f"{tmp_path}/dev/mmcblk0 0x300000 0x2000\n",
    ]


def test_a_missing_label_is_an_error(tmp_path):
    board.add_environments(tmp_path, OLD, OLD, number=9)
    with pytest.raises(Failure, match="no MTD devices have the label uboot-env"):
        Environment.find(COPIES[0], tmp_path)


@writes
@pytest.mark.parametrize(
    "start",
    [
        {"emmc": "ext4load mmc 0:1 ${fdt_addr_r} /boot/mono-gateway-dk-sdk.dtb && booti ${kernel_addr_r}"},
        {"emmc": "ext4load mmc 0:1 ${fdt_addr_r} /boot/mono-gateway-dk.dtb && booti || bootm ${kernel_addr_r}"},
        {"bootcmd": "run openwrt || run recovery", "openwrt": "ext4load mmc 0:1 ${loadaddr} /boot/kernel.itb"},
        {"bootcmd": "sysboot mmc 0:1 any ${scriptaddr} /boot/extlinux/extlinux.conf", "slot": "b", "bootlimit": "3"},
    ],
)
def test_a_flash_sets_bootcmd_alone_in_the_first_copy_alone_and_only_once(tmp_path, start):
    nor, emmc = board.add_environments(tmp_path, board.environment(STOCK | start), OLD)
    untouched = emmc.read_bytes()
    environment.after_flash(COPIES, BOOTCMD, tmp_path)
    found = Environment.find(COPIES[0], tmp_path).variables()
    assert {k.decode(): v.decode() for k, v in found.items()} == STOCK | start | {"bootcmd": BOOTCMD}
    assert emmc.read_bytes() == untouched
    written = nor.stat().st_mtime_ns
    environment.after_flash(COPIES, BOOTCMD, tmp_path)
    assert nor.stat().st_mtime_ns == written


@pytest.mark.parametrize(
    ("stored", "cause"),
    [(DAMAGED, "bad CRC"), (board.environment({"bootcmd": "x", "big": "x" * 8150}), "too full")],
    ids=["damaged", "full"],
)
def test_a_copy_that_cannot_take_it_is_left_alone_and_the_line_to_type_is_given(tmp_path, caplog, stored, cause):
    nor, _ = board.add_environments(tmp_path, stored, OLD)
    environment.after_flash(COPIES, BOOTCMD, tmp_path)
    assert nor.read_bytes().startswith(stored)
    assert cause in caplog.text
    assert f"setenv bootcmd '{BOOTCMD}'; saveenv" in caplog.text


@writes
@pytest.mark.parametrize(
    ("first", "second", "changed"),
    [(OLD, OLD, 0), (OURS, OLD, 1), (DAMAGED, OLD, 1), (OURS, OURS, None), (OURS, DAMAGED, None)],
    ids=["reset", "first right", "first unusable", "both right", "second unusable"],
)
def test_a_stock_boot_sets_the_one_copy_that_can_have_caused_it(tmp_path, first, second, changed):
    devices = board.add_environments(tmp_path, first, second)
    before = [device.read_bytes() for device in devices]
    assert environment.after_stock_boot(COPIES, BOOTCMD, tmp_path) == (changed is not None)
    assert [d.read_bytes() != old for d, old in zip(devices, before, strict=True)] == [changed == 0, changed == 1]
    emmc, start = devices[1].read_bytes(), board.EMMC_ENVIRONMENT
    assert emmc[:start] + emmc[start + 0x2000 :] == b"\xa5" * 2 * start


@pytest.mark.parametrize(
    ("line", "disk"),
    [("root=/dev/mmcblk0p1 rw", "/dev/mmcblk0"), ("a root=/dev/vda1", "/dev/vda"), ("nfsroot=/dev/vda1", ""), ("", "")],
)
def test_the_rescue_system_knows_its_disk(line, disk):
    assert cmdline.rescue_disk(line) == disk


@pytest.mark.parametrize(
    ("line", "records", "rescue", "mends"),
    [
        ("", "finished", False, False),
        ("root=/dev/vda1", "finished", True, True),
        ("root=/dev/vda1 monok8s.rescue=1", "finished", True, False),
        ("root=/dev/vda1", "no state", True, False),
        ("root=/dev/vda1", "blank", False, False),
    ],
)
def test_only_a_stock_boot_of_a_sound_install_sets_bootcmd(tmp_path, monkeypatch, line, records, rescue, mends):
    with (file := tmp_path / "disk").open("wb") as stream:
        stream.truncate(1 << 30)
    opened = disks.opened
    with opened(file) as disk:
        if records != "blank":
            mark = install.Install(identity=install.Identity(stack="s", device="d", generation=1), nonce="n")
            disk.write_record(bootstate.IDENTITY, mark.pack())
            disk.write_record(bootstate.INSTALLED, bootstate.pack(install="n"))
        if records == "finished":
            disk.set_boot_state(bootstate.BootState(Slot.A, None, "n"))
    monkeypatch.setattr(disks, "opened", lambda _: opened(file))
    monkeypatch.setattr(paths, "RESCUE", tmp_path / "rescue")
    monkeypatch.setattr(environment, "after_stock_boot", lambda *_: True)
    assert (installer.repairs_boot(MONO, line), paths.RESCUE.exists()) == (mends, rescue)


def half(variables, count):
    body = b"".join(f"{name}={value}\0".encode() for name, value in variables.items()).ljust(0x2000 - 5, b"\0")
    return zlib.crc32(body).to_bytes(4, "little") + bytes([count]) + body


@writes
@pytest.mark.parametrize(
    ("counts", "newer"), [((1, 2), 1), ((2, 1), 0), ((255, 0), 1), ((0, 255), 0), ((None, 7), 1), ((7, None), 0)]
)
def test_a_redundant_environment_gets_bootcmd_in_its_older_half(tmp_path, counts, newer):
    halves = [bytes(0x2000) if n is None else half(STOCK | {"half": str(i)}, n) for i, n in enumerate(counts)]
    disk = board.put(tmp_path / "dev", mmcblk0=b"".join(halves)) / "mmcblk0"
    copy = EnvironmentCopy(device="/dev/mmcblk0", size="0x2000", redundant_offset="0x2000")
    Environment.find(copy, tmp_path).set_bootcmd(BOOTCMD)
    found = Environment.find(copy, tmp_path).variables()
    assert (found[b"bootcmd"], found[b"half"]) == (BOOTCMD.encode(), b"%d" % newer)
    assert disk.read_bytes()[newer * 0x2000 :][:0x2000] == halves[newer]


def test_the_second_half_may_have_an_mtd_of_its_own(tmp_path):
    board.add_environments(tmp_path, OLD, OLD)
    copy = replace(COPIES[0], redundant_label="firmware4", redundant_offset="0x0")
    assert Environment.find(copy, tmp_path).config.splitlines() == [
        f"{tmp_path}/dev/mtd{number} 0x0 0x2000 0x10000" for number in (3, 4)
    ]
