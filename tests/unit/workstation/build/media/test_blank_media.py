"""Media that image/build/medium.py has made blank, then given a seed, and read back by the tools that made them."""

import gzip
import importlib
import random
import shutil
import subprocess
import zlib

import pytest

from monok8s.base import documents
from monok8s.base.errors import Failure
from monok8s.install.rules.install import Seed
from monok8s_pulumi.build.boot import uboot as uboot_build
from monok8s_pulumi.build.media import blanks, medium, recovery
from monok8s_pulumi.workstation import boards, cache, sources
from support.bundles import PATH, flipped

FOLDER = boards.find("mono-gateway")
SEED = Seed(authorized_key="ssh-ed25519 AAAA", host_key="a secret\n" * 50, address="10.0.0.9/24")
INSTALLER = gzip.compress(random.Random(1).randbytes(9_000_001), 0, mtime=0)
TOOLS = ("mkimage", "dtc", "cpio", "sfdisk", "mkfs.ext4")
pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(
        not all(shutil.which(name, path=PATH) for name in TOOLS),
        reason="needs Debian's u-boot-tools, device-tree-compiler, cpio, fdisk and e2fsprogs",
    ),
]


def run(*command, **options):
    return subprocess.run(command, env={"PATH": PATH}, capture_output=True, check=True, **options).stdout


@pytest.fixture(scope="module")
def blank(tmp_path_factory):
    """Made from a kernel and an installer of noise."""
    top = tmp_path_factory.mktemp("blank")
    (top / "kernel").mkdir()
    (top / "kernel/Image").write_bytes(bytes(56) + b"ARM\x64" + random.Random(2).randbytes(5000))
    run("dtc", "-o", top / "kernel/board.dtb", input=b"/dts-v1/; / {};")
    (top / "installer.img").write_bytes(INSTALLER)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("MONOK8S_CACHE", str(top))
        patch.setenv("PATH", PATH)
        patch.syspath_prepend(sources.ROOT / "image/build")
        maker = importlib.import_module("ubootfiles")
        (out := cache.of_build(medium.tag(FOLDER), "mono-gateway")).mkdir(parents=True)
        for make in (maker.usb, maker.tftp, maker.recovery):
            make(FOLDER.board, top, blanks.FILLER, tmp_path_factory.mktemp("scratch"), out)
        # Neither Docker nor any other program.
        patch.setenv("PATH", "")
        yield out


def test_the_fit_has_the_installer_then_the_seed_and_a_right_checksum(blank, tmp_path):
    medium.write(FOLDER, SEED, "tftp", tmp_path)
    fit = tmp_path / "installer.itb"
    assert fit.stat().st_mode & 0o777 == 0o600
    run("dumpimage", "-T", "flat_dt", "-p", "2", "-o", tmp_path / "ramdisk", fit)
    assert run("sha256sum", tmp_path / "ramdisk").split()[0] in run("dumpimage", "-l", fit)
    ramdisk, unpacking = (tmp_path / "ramdisk").read_bytes(), zlib.decompressobj(31)
    assert ramdisk.startswith(INSTALLER)
    run("cpio", "-i", input=unpacking.decompress(ramdisk[len(INSTALLER) :]), cwd=tmp_path)
    assert not any(unpacking.unused_data)
    assert (tmp_path / "seed.json").read_bytes() == documents.encode(SEED)
    assert (tmp_path / "seed.json").stat().st_mode & 0o777 == 0o600


def test_the_stick_has_that_fit_in_a_sound_file_system(blank, tmp_path):
    medium.write(FOLDER, SEED, "tftp", tmp_path)
    medium.write(FOLDER, SEED, "usb", tmp_path)
    partition = f"{tmp_path}/installer.img?offset={1 << 20}"
    run("e2fsck", "-fn", partition)
    assert run("debugfs", "-R", "cat /installer.itb", partition) == (tmp_path / "installer.itb").read_bytes()


def test_the_recovery_partition_has_the_seed(blank, tmp_path):
    medium.write(FOLDER, SEED, "recovery", tmp_path)
    assert recovery.script(tmp_path, "http://127.0.0.1", FOLDER.board.disk)
    run("gzip", "-d", tmp_path / recovery.BOOT)
    assert documents.decode(run("debugfs", "-R", "cat /boot/seed.json", tmp_path / "boot.img"), Seed, "it") == SEED


@pytest.mark.parametrize(
    ("kind", "name", "damage"),
    [
        ("tftp", "installer.itb", lambda whole: flipped(whole, 1 << 20)),
        ("tftp", "installer.itb", lambda whole: whole[:9000]),
        ("usb", "installer.img", lambda whole: whole[: 2 << 20]),
        ("recovery", "boot.img.gz", lambda whole: whole[:9000]),
    ],
)
def test_a_damaged_blank_gives_no_medium(blank, tmp_path, kind, name, damage):
    copy = shutil.copytree(blank, tmp_path / "copy")
    (copy / name).write_bytes(damage((copy / name).read_bytes()))
    with pytest.raises(Failure, match="the cached medium is damaged"):
        blanks.fill(copy, documents.encode(SEED), kind, tmp_path / "out", uboot_build)
    assert not list(tmp_path.glob("out/*"))


def test_a_seed_that_cannot_fit_is_refused(tmp_path):
    with pytest.raises(Failure, match="put in less"):
        blanks.fill(tmp_path, blanks.FILLER, "usb", tmp_path, uboot_build)
