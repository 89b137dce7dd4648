"""The Mono Gateway's whole build, and what can be checked on its output without the board.

The kernel, the device tree and Kubernetes are the real ones.
"""

import contextlib
import gzip
import io
import json
import re
import struct
import subprocess
import zlib

import pytest

from monok8s.base.errors import Failure, Unreachable
from monok8s.base.units import MIB
from monok8s.boot import disk as disks
from monok8s.boot.rules import bootstate, layout
from monok8s.boot.rules.layout import SECTOR
from monok8s.boot.uboot import scripts as uboot
from monok8s.install import flash
from monok8s.install.rules import install
from monok8s.model import clusterenv
from monok8s.model.nodeconfig import Network, NodeConfig
from monok8s.model.slot import Slot
from monok8s.release import images
from monok8s_pulumi.build import bundles, docker, elf, kernel, recipe
from monok8s_pulumi.build.boot import uboot as uboot_build
from monok8s_pulumi.build.media import medium
from monok8s_pulumi.build.releaseinputs import Source
from monok8s_pulumi.config import ImageConfig
from monok8s_pulumi.config.checks import origin
from monok8s_pulumi.device.ssh import Connection, Host
from monok8s_pulumi.workstation import boards
from monok8s_pulumi.workstation.keys import StackKeys
from support.bundles import output
from support.lab import qemu
from support.lab.bootchain import SLOW, STARTING, keeps_firmware, stand_in_release, with_firmware
from support.lab.workstation import Workstation, eventually

# With empty caches, a kernel and Kubernetes are compiled first.
pytestmark = [pytest.mark.full, pytest.mark.timeout(7200)]
BOARD = "mono-gateway"
EMMC_SECTORS = 62_160_896
LOW_RAM = range(0x80000000, 0xFBE00000)
KEYS = StackKeys.generate()
BUILT_IN = """
    ARCH_LAYERSCAPE SERIAL_8250 SERIAL_8250_CONSOLE SERIAL_OF_PLATFORM QORIQ_CPUFREQ FSL_EDMA MMC MMC_BLOCK MMC_SDHCI
    MMC_SDHCI_PLTFM MMC_SDHCI_OF_ESDHC SPI SPI_FSL_QUADSPI MTD MTD_SPI_NOR MTD_OF_PARTS FSL_XGMAC_MDIO MAXLINEAR_GPHY
    PHYLINK SFP I2C_IMX I2C_MUX I2C_MUX_PCA954x GPIO_MPC8XXX SENSORS_EMC2305 QORIQ_THERMAL CPU_THERMAL RTC_DRV_PCF2127
    RTC_HCTOSYS IMX2_WDT USB_XHCI_HCD USB_DWC3 USB_STORAGE BLK_DEV_SD POWER_RESET_GPIO"""


@pytest.fixture(scope="module")
def work(tmp_path_factory):
    return tmp_path_factory.mktemp("mono")


@pytest.fixture(scope="module")
def folder():
    return boards.find(BOARD)


@pytest.fixture(scope="module")
def bundle(work):
    with contextlib.chdir(work):
        return bundles.ensure(recipe.Recipe.of(origin.DEFAULT, ImageConfig(), [BOARD]), BOARD, KEYS)


@pytest.fixture(scope="module")
def board_itb(work, bundle):
    (work / "board.itb").write_bytes(output("zstd", "-dc", bundle.folder / bundle.manifest.kernel.file))
    return work / "board.itb"


def flash_onto(disk, bundle, **network):
    request = install.FlashRequest(
        claim=install.Claim(identity=install.Identity(stack="s", device="d", generation=1), disk=str(disk)),
        manifest=bundle.manifest,
        cluster_env=clusterenv.render(NodeConfig(cluster_role="worker", network=Network(**network))),
        host_key=KEYS.host("d").private,
        authorized_keys=(KEYS.access.public,),
        release_key=KEYS.release.public,
    )
    flash.flash(request, io.BytesIO(b"".join(bundle.images())))


@pytest.fixture(scope="module")
def emmc(work, bundle):
    disk = with_firmware(qemu.blank_disk(work / "emmc.img", EMMC_SECTORS * SECTOR))
    flash_onto(disk, bundle)
    yield disk
    disk.unlink()


def in_partition(disk, start, path):
    return output("debugfs", "-R", f"cat {path}", f"{disk}?offset={start}")


def shell(file, line):
    """Where U-Boot's and the device tree's tools are."""
    return qemu.run_python(file.parent, f"import subprocess; subprocess.run({line!r}, shell=True, check=True)")


def test_a_flash_an_upgrade_and_a_rollback_leave_the_firmware(emmc, bundle):
    assert keeps_firmware(emmc)
    with disks.opened(emmc) as disk:
        for image, partition in bundle.manifest.placed(Slot.B):
            images.write(disk, image, partition, [(bundle.folder / image.file).read_bytes()])
        disk.write_record(bootstate.TRIAL, bootstate.trial_mark(Slot.B))
        assert [bootstate.choose(disk.read_record, disk.erase_record).slot for _ in range(2)] == [Slot.B, Slot.A]
    assert keeps_firmware(emmc)


def test_the_gpt_has_the_vendors_shape(emmc):
    with disks.opened(emmc) as disk:
        for own, other in ((1, EMMC_SECTORS - 1), (EMMC_SECTORS - 1, 1)):
            header = disk.read(own * SECTOR, 92)
            checksum, here, there, first = struct.unpack_from("<I4x3Q", header, 16)
            table, count, size, table_checksum = struct.unpack_from("<Q3I", header, 72)
            assert (header[:8], here, there, first, count, size) == (b"EFI PART", own, other, 65536, 8, 128)
            assert zlib.crc32(header[:16] + bytes(4) + header[20:]) == checksum
            assert zlib.crc32(disk.read(table * SECTOR, 1024)) == table_checksum
            assert own != 1 or table == 2
    partitions = json.loads(output("sfdisk", "--json", emmc))["partitiontable"]["partitions"]
    assert min(partition["start"] for partition in partitions) == 65536


@pytest.mark.parametrize(
    ("name", "size", "cause"), [("small", 8 << 30, "larger one"), ("mmcblk0boot0", 12 << 30, "hardware area")]
)
def test_a_wrong_target_is_refused_unwritten(bundle, tmp_path, name, size, cause):
    disk = qemu.blank_disk(tmp_path / name, size)
    with pytest.raises(Failure, match=cause):
        flash_onto(disk, bundle)
    assert disk.stat().st_blocks == 0


def test_the_boot_partition_has_what_each_stock_command_loads(emmc, board_itb, folder):
    def read(path):
        return in_partition(emmc, layout.FIRST_USABLE, path)

    assert len(read("/boot/Image.gz")) <= 0x1600000
    assert gzip.decompress(read("/boot/Image.gz"))[56:60] == b"ARM\x64"
    assert read("/boot/mono-gateway-dk.dtb") == read("/boot/mono-gateway-dk-sdk.dtb")
    assert read("/boot/mono-gateway-dk.dtb")[:4] == b"\xd0\x0d\xfe\xed"
    assert read("/boot/mono-gateway-dk.dtb") in board_itb.read_bytes()
    assert read("/boot.scr").endswith(uboot.boot_script(folder.board).encode())
    assert json.loads(read("/boot/seed.json"))["address"] == "10.0.0.10/24"


def test_the_fit_has_hashes_and_fits_the_low_memory(board_itb, folder):
    def value(node, name, kind="s"):
        return shell(board_itb, f"fdtget -t{kind} board.itb /images/{node} {name}")

    assert [value(f"{image}/hash-1", "algo") for image in ("script", "kernel", "ramdisk", "fdt")] == ["sha256"] * 4
    assert (value("kernel", "compression"), value("ramdisk", "compression")) == ("gzip", "none")
    shell(board_itb, "dumpimage -T flat_dt -p1 -o kernel.gz board.itb")
    size = int.from_bytes(gzip.decompress(board_itb.with_name("kernel.gz").read_bytes())[16:24], "little")
    load, tree, fit = int(value("kernel", "load", "x"), 16), int(value("fdt", "load", "x"), 16), 0xA0000000
    assert size < 64 * MIB and load % (2 * MIB) == 0 and int(folder.board.uboot.fit_address, 16) == fit
    edges = [LOW_RAM.start, load, load + size, fit, fit + board_itb.stat().st_size, tree, tree + MIB, LOW_RAM.stop]
    assert edges == sorted(edges)


def test_the_fits_script_sets_the_console_and_no_mtdparts(board_itb):
    script = shell(board_itb, "dumpimage -T flat_dt -p0 -o script board.itb >/dev/null && cat script")
    assert re.search(r"bootargs .console=ttyS0,115200 earlycon=uart8250,mmio,0x21c0500 panic=10", script)
    assert "mtdparts" not in script


def test_the_kernel_has_the_boards_drivers_and_one_dpaa_set(bundle, folder, work):
    container = docker.call("create", "--network=none", kernel.tag(folder), "never-run")
    try:
        docker.call("cp", f"{container}:/kernel/config", work)
    finally:
        docker.call("rm", container)
    built_in = set(re.findall(r"(?m)^CONFIG_(\w+)=y", (work / "config").read_text()))
    assert {*BUILT_IN.split(), "FSL_DPAA", "FSL_FMAN", "FSL_DPAA_ETH"} <= built_in
    assert not [symbol for symbol in built_in if symbol.startswith("FSL_SDK")]


def test_the_kernel_starts_the_flashed_root_and_loads_its_modules(board_itb, bundle, folder, tmp_path):
    """QEMU has no LS1046A, so the kernel gets QEMU's device tree, disk and network."""
    shell(board_itb, "dumpimage -T flat_dt -p1 -o kernel.gz board.itb && dumpimage -T flat_dt -p2 -o ramdisk board.itb")
    disk = qemu.blank_disk(tmp_path / "emmc.img", EMMC_SECTORS * SECTOR)
    # The board keeps the first five names for its own ports.
    flash_onto(disk, bundle, management_iface="eth5", management_cidr=f"{qemu.GUEST}/24")
    linux = (*map(board_itb.with_name, ("kernel.gz", "ramdisk")), "console=ttyAMA0 monok8s.disk=vda monok8s.slot=A")
    with qemu.Machine(folder.board, disk, linux=linux) as machine:
        assert machine.expect(STARTING, SLOW)["release"] == bundle.manifest.id
        connection = Connection(KEYS, Host(name="d", address="127.0.0.1", port=machine.ssh_port))

        def says(line):
            with contextlib.suppress(Unreachable):
                return connection.run("sh", "-c", line).decode().strip()

        assert eventually(lambda: says("uname -r"), "the device answers SSH", SLOW).startswith("6.12.")
        assert " verity V" in says("dmsetup status root")
        assert "wireguard" in says("ip link add wg0 type wireguard && ip -d link show wg0")
        last = "tail -n1 /var/log/monok8s/bootstrap.log"
        eventually(lambda: "waiting to be told" in (says(last) or ""), "bootstrap waits", SLOW, interval=3)


def test_the_usb_medium_holds_an_installer_that_tftp_can_carry_too(folder, bundle, tmp_path):
    medium.write(folder, install.Seed(authorized_key="public", host_key="private"), "usb", tmp_path)
    (tmp_path / "installer.itb").write_bytes(in_partition(tmp_path / "installer.img", MIB, "/installer.itb"))
    assert 20 * MIB < (tmp_path / "installer.itb").stat().st_size < 91 * MIB
    shell(tmp_path / "installer.itb", "dumpimage -T flat_dt -p2 -o ramdisk installer.itb")
    assert b'"hostKey":"private"' in gzip.decompress((tmp_path / "ramdisk").read_bytes())


def test_the_u_boot_tools_are_static(folder):
    bundles.ensure_image(build := recipe.tools_of(Source.read(), uboot_build, folder.board.architecture))
    # The image holds no library at all.
    command = ["docker", "run", "--rm", "--network=none", build.tag, "/fw_setenv", "--version"]
    assert "U-Boot 20" in subprocess.run(command, capture_output=True, text=True, check=True).stderr


def test_make_release_needs_no_stack_and_no_git(work, bundle, board_itb, tmp_path):
    workstation = Workstation(tmp_path, "unused")
    try:
        assert bundle.manifest.id in workstation.logged("make", "release")
    finally:
        workstation.discard()
    out = workstation.checkout / "out"
    assert (out / "board.itb").read_bytes() == board_itb.read_bytes()
    for name in ("kernel/Image", "kernel/board.dtb", "installer.img", "installer.itb", "uboot-tools/fw_setenv"):
        assert (out / name).stat().st_size > 10_000


def test_a_program_of_another_architecture_fails_the_build(work, bundle, tmp_path):
    (tmp_path / "usr/local/bin").mkdir(parents=True)
    (tmp_path / "usr/local/bin/foreign").write_bytes(elf.printing("hello\n", "amd64"))
    (tmp_path / "usr/local/bin/foreign").chmod(0o755)
    with pytest.raises(Failure, match="usr/local/bin/foreign"):
        stand_in_release(work, BOARD, "1.34.3", overlay=str(tmp_path))


def test_a_fragment_that_cannot_take_effect_fails_with_both_values(tmp_path):
    fragments = [*boards.find("qemu-arm64").board.kernel.fragments, "wrong.config"]
    settings = {"extends": "qemu-arm64", "name": "wrong", "kernel": {"fragments": fragments}}
    (tmp_path / "board.json").write_text(json.dumps(settings))
    (tmp_path / "wrong.config").write_text("CONFIG_CRC32=n\nCONFIG_FSL_SDK_DPA=y\nCONFIG_NO_SUCH_THING=n\n")
    with pytest.raises(Failure) as failure:
        bundles.ensure_kernel(boards.find(str(tmp_path)))
    assert "CONFIG_CRC32: wrong.config wants n, and it is y" in str(failure.value)
    assert "CONFIG_FSL_SDK_DPA: wrong.config wants y, and it is absent" in str(failure.value)
    assert "NO_SUCH_THING" not in str(failure.value)
