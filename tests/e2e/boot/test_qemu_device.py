"""A `qemu` device's container, with a stick whose script uses U-Boot's own network in place of an installer."""

import subprocess
import time
import uuid

import pytest

from monok8s.base import documents
from monok8s.install.rules.install import Seed
from monok8s_pulumi.build import docker
from monok8s_pulumi.build.media import medium
from monok8s_pulumi.lab.lab import Lab
from monok8s_pulumi.workstation import boards
from support.lab import qemu

MAKE_FIT = """
from pathlib import Path
from ubootfiles import write_fit
from monok8s.base import documents
from monok8s.model.board import Board

board = documents.decode(Path("board.json").read_bytes(), Board, "the board")
Path("kernel").write_bytes(bytes(56) + b"ARM\\x64".ljust(0x202 - 56, b"\\0") + b"HdrS")
script, kernel = Path("script").read_text(), Path("kernel")
write_fit(board, kernel=kernel, ramdisk=kernel, device_tree=None, script=script, out=Path("files/installer.itb"))
"""
INSTALL = """
import os
from monok8s.boot.rules import bootstate
from monok8s.boot.rules import layout
from monok8s.model.slot import Slot
record = bootstate.BootState(Slot.A, None, "one").pack()
os.pwrite(os.open("/disk/disk.img", os.O_WRONLY), record, layout.fixed("bootstate").start + bootstate.COPIES[0])
"""


@pytest.fixture
def lab():
    yield (made := Lab(f"monok8s-test-{uuid.uuid4().hex[:8]}"))
    made.remove()


def shown(container: str, text: str, times: int = 1) -> str:
    deadline = time.monotonic() + 90
    while (console := docker.call("logs", container)).count(text) < times:
        assert time.monotonic() < deadline, f"no {text!r}:\n{console[-3000:]}"
        time.sleep(0.5)
    return console


@pytest.mark.parametrize("board", ["qemu", "qemu-arm64"])
def test_a_device_starts_its_stick_when_blank_or_asked_and_is_on_the_labs_bridge(lab, board, tmp_path, monkeypatch):
    subnet = lab.create_network(None, [], qemu.image())
    address = lab.create_device("vm", "", [], qemu.image(), board).partition("/")[0]
    (tmp_path / "files").mkdir()
    (tmp_path / "board.json").write_bytes(documents.encode(boards.find(board).board))
    (tmp_path / "script").write_text(f"virtio scan; setenv autoload no; dhcp; ping {subnet[1]}\n")
    qemu.run_python(tmp_path, MAKE_FIT)

    def write_stick(folder, seed, kind, out):
        stick = qemu.blank_disk(out / "installer.img", 8 << 20)
        subprocess.run(["sfdisk", "--quiet", "--no-tell-kernel", stick], input=b"start=2048\n", check=True)
        subprocess.run(["mke2fs", "-qF", "-Eoffset=1048576", "-d", tmp_path / "files", stick, "7m"], check=True)

    def started_at() -> str:
        return docker.inspect("container", container)["State"]["StartedAt"]

    monkeypatch.setattr(medium, "write", write_stick)
    container, alive = lab.container("vm"), f"host {subnet[1]} is alive"
    lab.plug_in("vm", Seed(authorized_key="ours\n", host_key="secret"))
    assert f"bound to address {address} " in shown(container, alive)

    before = started_at()
    lab.plug_in("vm", Seed(authorized_key="ours\n", host_key="secret"))
    assert started_at() == before
    lab.plug_in("vm", Seed(authorized_key="another stack's\n", host_key="secret"))
    shown(container, alive, 2)

    docker.call("exec", "--workdir=/device", container, "python3", "-Bc", INSTALL)
    lab.power_off("vm")
    lab.power_on("vm")
    assert shown(container, "Scanning for bootflows").count("qemu: starting the installer") == 2
    lab.power_on("vm", installer=True)
    shown(container, alive, 3)
