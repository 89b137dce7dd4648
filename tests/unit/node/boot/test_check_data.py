"""initramfs/check-data with the real e2fsck, on filesystems in files."""

import os
import subprocess
from pathlib import Path

import pytest

from support.bundles import tool

SCRIPT = Path(__file__).resolve().parents[4] / "initramfs/check-data"
CUT = "feature needs_recovery"


class Data:
    def __init__(self, folder):
        self.image, self.log = folder / "data.img", folder / "log"
        (folder / "tree/member").mkdir(parents=True)
        (folder / "tree/member/db").write_text("precious")
        (folder / "tree/plain").write_text("plain")
        subprocess.run(["mkfs.ext4", "-qF", "-b4096", "-g4096", "-d", folder / "tree", self.image, "40m"], check=True)

    def debugfs(self, *requests):
        command = ["debugfs", "-w", "-f", "-", self.image]
        return subprocess.run(command, input="\n".join(requests), capture_output=True, text=True, check=True).stdout

    def check(self, *arguments):
        self.log.unlink(missing_ok=True)
        return subprocess.check_output([SCRIPT, self.image, self.log, *arguments], text=True).strip()

    @property
    def passes(self):
        return [line.split()[1] for line in self.log.read_text().splitlines() if line.startswith("e2fsck -")]

    @property
    def is_sound(self):
        return not subprocess.run(["e2fsck", "-fn", self.image], capture_output=True).returncode


@pytest.fixture
def data(tmp_path):
    tool("mkfs.ext4")
    return Data(tmp_path)


def test_after_a_shutdown_nothing_is_read_through(data):
    assert (data.check(), data.passes) == ("clean", ["-p"])


def test_after_a_cut_it_is_read_through(data):
    # The superblock's totals are written only by an unmount.
    data.debugfs(CUT, "ssv free_blocks_count 100", "ssv free_inodes_count 100")
    assert (data.check(), data.passes) == ("checked", ["-p", "-fp"])
    assert data.check() == "clean"
    assert data.check("force") == "checked"


@pytest.mark.parametrize(("cut", "outcome"), [((), "clean"), ((CUT,), "checked")])
def test_a_clock_that_is_behind_is_no_error(data, cut, outcome):
    data.debugfs(*(f"ssv {field} 20370101000000" for field in ("mtime", "lastcheck", "wtime")), *cut)
    assert data.check() == outcome
    assert "future" not in data.log.read_text()


@pytest.mark.parametrize("sign", [CUT, "ssv state 3"], ids=["cut", "the kernel saw an error"])
def test_small_damage_is_repaired(data, sign):
    data.debugfs("set_inode_field /plain links_count 5", sign)
    assert data.check() == "repaired"
    assert data.is_sound and "precious" in data.debugfs("cat /member/db")


def test_worse_damage_is_salvaged_with_no_question(data):
    data.debugfs("clri /member", CUT)
    assert data.check() == "salvaged"
    assert data.is_sound and "#" in data.debugfs("ls /lost+found")


def test_a_lost_superblock_is_taken_from_its_copy(tmp_path):
    tool("mkfs.ext4")
    data = Data(tmp_path)
    os.truncate(data.image, 300 << 20)
    subprocess.run(["mkfs.ext4", "-qF", "-b4096", "-d", tmp_path / "tree", data.image], check=True)
    with data.image.open("r+b") as image:
        image.write(bytes(4096))
    assert data.check() == "salvaged"
    assert data.is_sound and "precious" in data.debugfs("cat /member/db")


def test_no_filesystem_at_all_ends_too(data):
    data.image.write_bytes(bytes(8 << 20))
    assert data.check() == "failed"
    assert not data.image.read_bytes().strip(b"\0")
