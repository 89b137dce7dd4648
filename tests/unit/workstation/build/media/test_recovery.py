"""The lines and the script for a vendor's recovery Linux, under BusyBox with only the oldest recovery's tools."""

import gzip
import http.server
import os
import random
import re
import shutil
import subprocess
import threading
from functools import partial

import pytest

from monok8s.base.errors import Failure
from monok8s.base.units import GIB, MIB
from monok8s.boot.rules import layout
from monok8s_pulumi.build.media import recovery

BUSYBOX = shutil.which("busybox")
pytestmark = [pytest.mark.slow, pytest.mark.skipif(not BUSYBOX, reason="needs busybox")]
TOOLS = ("sh", "cat", "dd", "gzip", "ls", "mkdir", "readlink", "rm", "sha256sum", "wc", "wget")
EMMC = 62_160_896 * 512
BOOT, STATE = layout.fixed("boot"), layout.fixed("bootstate")
TABLE, EDGE = random.randbytes(layout.TABLE_END), random.randbytes(MIB)
# Where a disk has an older system's bytes.
PATTERNED = [(0, 33 * MIB), (STATE.start - MIB, STATE.size + 2 * MIB), (EMMC - 2 * MIB, 2 * MIB)]


class Quiet(http.server.SimpleHTTPRequestHandler):
    def log_message(self, *_):
        """Nothing."""


@pytest.fixture(scope="module")
def medium(tmp_path_factory):
    folder = tmp_path_factory.mktemp("medium")
    (folder / recovery.TABLE).write_bytes(TABLE)
    with gzip.open(folder / recovery.BOOT, "wb", compresslevel=1) as packed:
        packed.writelines([EDGE, *[bytes(MIB)] * (BOOT.size // MIB - 2), EDGE])
    return folder, recovery.script(folder, "URL", "./mmcblk0")


class Board:
    def __init__(self, folder, url, script):
        self.folder, self.url, self.served, self.disk = folder, url, folder / "served", folder / "mmcblk0"
        self.script = script.replace(b"url=URL", f"url={url}".encode())
        (self.served / recovery.SCRIPT).write_bytes(self.script)
        (folder / "bin").mkdir()
        for tool in TOOLS:
            (folder / "bin" / tool).symlink_to(BUSYBOX)
        # The real one would wait for all of this machine's disks.
        (folder / "bin/sync").symlink_to(shutil.which("true"))
        with self.disk.open("wb") as disk:
            for start, size in PATTERNED:
                os.pwrite(disk.fileno(), b"\xa5" * size, start)

    def read(self, start, size):
        with self.disk.open("rb") as disk:
            return os.pread(disk.fileno(), size, start)

    def type(self, answer="yes\n", disk=""):
        lines = "\n".join(recovery.script_lines(self.url, self.script)) + f" {disk}"
        env = {"PATH": str(self.folder / "bin"), "TMPDIR": str(self.folder)}
        command = [BUSYBOX, "sh", "-c", lines]
        return subprocess.run(command, cwd=self.folder, env=env, input=answer, capture_output=True, text=True)

    def refusal(self, **how):
        before = self.disk.stat().st_mtime_ns
        result = self.type(**how)
        assert (result.returncode, self.disk.stat().st_mtime_ns) == (1, before)
        return result.stderr


@pytest.fixture
def board(medium, tmp_path):
    folder, script = medium
    shutil.copytree(folder, tmp_path / "served")
    with http.server.HTTPServer(("127.0.0.1", 0), partial(Quiet, directory=tmp_path / "served")) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield Board(tmp_path, f"http://127.0.0.1:{server.server_port}", script)
        server.shutdown()
    shutil.rmtree(tmp_path)


def test_it_writes_the_table_and_the_boot_partition_and_spares_the_firmware(board):
    result = board.type()
    assert result.returncode == 0, result.stderr
    assert board.read(0, 32 * MIB) == TABLE.ljust(32 * MIB, b"\xa5")
    assert board.read(BOOT.start, MIB) == board.read(STATE.start - MIB, MIB) == EDGE
    assert board.read(STATE.start, STATE.size + MIB) == bytes(STATE.size) + b"\xa5" * MIB
    assert board.read(EMMC - 2 * MIB, 3 * MIB) == b"\xa5" * MIB + bytes(MIB)
    assert not list(board.folder.glob("monok8s.*"))


def test_on_a_block_device_it_finds_the_end_and_refuses_a_mounted_one(board):
    try:
        loop = subprocess.check_output(["losetup", "--find", "--show", board.disk], text=True).strip()
    except (OSError, subprocess.CalledProcessError):
        pytest.skip("no loop device can be had")
    point = board.folder / "mounted"
    point.mkdir()
    try:
        subprocess.run(["mkfs.ext4", "-qF", "-Enodiscard", loop, "8m"], check=True)
        subprocess.run(["mount", "-oro", loop, point], check=True)
        try:
            assert f"{loop} is mounted; run: umount {point}" in board.refusal(disk=loop)
        finally:
            subprocess.run(["umount", point], check=True)
        assert board.type(disk=loop).returncode == 0
    finally:
        subprocess.run(["losetup", "--detach", loop], check=True)
    assert board.read(0, len(TABLE)) == TABLE
    assert board.read(EMMC - 2 * MIB, 3 * MIB) == b"\xa5" * MIB + bytes(MIB)


def test_it_uses_no_option_that_the_oldest_recovery_lacks(medium):
    code = re.sub(r"(?m)^\s*#.*", "", medium[1].decode())
    assert not re.search(r"conv=|flag=|status=|\b(head|stat|python3?|fw_setenv|xz|zstd|sfdisk)\b", code)


@pytest.mark.parametrize("answer", ["no\n", "\n", ""])
def test_it_asks_first(answer, board):
    assert "nothing was written" in board.refusal(answer=answer)


DAMAGE = {
    "short": (recovery.BOOT, lambda data: data[:-1], "bytes long"),
    "flipped": (recovery.BOOT, lambda data: b"\0" + data[1:], "wrong checksum"),
    "long-table": (recovery.TABLE, lambda data: data * 2, "bytes long"),
    "other-table": (recovery.TABLE, lambda data: data[::-1], "wrong checksum"),
    "script": (recovery.SCRIPT, lambda data: data + b"\n", "did NOT match"),
}


@pytest.mark.parametrize(("name", "damage", "words"), DAMAGE.values(), ids=DAMAGE)
def test_a_damaged_file_is_refused(name, damage, words, board):
    (board.served / name).write_bytes(damage((board.served / name).read_bytes()))
    assert words in board.refusal()


def test_a_missing_file_is_refused(board):
    (board.served / recovery.BOOT).unlink()
    assert f"cannot fetch {board.url}/{recovery.BOOT}" in board.refusal()


@pytest.mark.parametrize("name", ["mmcblk0boot0", "mmcblk0boot1", "mmcblk0rpmb", "mmcblk0p1"])
def test_only_the_whole_disk_is_written(name, board):
    board.disk = board.disk.rename(board.folder / name)
    (board.folder / "link").symlink_to(name)
    assert re.search(f"{name} is a (hardware area|partition)", board.refusal(disk="link"))


def test_a_disk_that_is_not_there_is_refused(board):
    assert "there is no disk" in board.refusal(disk="other")
    assert not (board.folder / "other").exists()


def test_a_disk_that_the_installer_would_refuse_is_refused(board):
    smallest = layout.data(EMMC).start + 4 * GIB + MIB
    layout.data(smallest)
    os.truncate(board.disk, smallest - 512)
    assert f"monok8s needs {smallest // MIB}" in board.refusal()


@pytest.mark.parametrize("url", ["10.0.0.2", "https://a", "http://a/$(b)", "http://user:word@a", "http://a/b c"])
def test_an_address_that_recovery_cannot_be_given_is_refused(url):
    with pytest.raises(Failure, match="--url"):
        recovery.base_url(url)
