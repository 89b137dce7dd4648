"""Blank media from the real build, given a seed with no Docker, under real U-Boot and Debian's kernel.

That kernel has its network in modules, so the installer's sshd is watched and not used.
"""

import json
import re
import shutil

import pytest

from monok8s.boot.uboot import scripts as uboot
from monok8s.install.rules.install import Seed
from monok8s_pulumi.build import docker, kernel
from monok8s_pulumi.build.media import medium
from monok8s_pulumi.workstation import boards, cache
from monok8s_pulumi.workstation.keys import StackKeys
from support.lab import qemu

pytestmark = [
    pytest.mark.full,
    pytest.mark.skipif(boards.workstation_architecture() != "amd64", reason="the kernel is the workstation's kind"),
]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    top = tmp_path_factory.mktemp("board")
    # With two processors and no KVM, QEMU has aborted while this kernel probed PCI.
    settings = {"bootargs": f"{boards.find('qemu').board.uboot.bootargs} maxcpus=1"}
    (top / "board.json").write_text(json.dumps({"extends": "qemu", "name": "debians-kernel", "uboot": settings}))
    found = boards.find(str(top))
    (top / "Dockerfile").write_text(f"FROM scratch\nCOPY --from={qemu.image()} /probe/vmlinuz /kernel/Image\n")
    docker.build(f"--tag={kernel.tag(found)}", top)
    blank = cache.made(cache.of_build(medium.tag(found), found.board.name), lambda out: medium.write_blanks(found, out))
    docker.call("rmi", kernel.tag(found), medium.tag(found))
    yield found
    shutil.rmtree(blank)


@pytest.mark.parametrize("kind", ["usb", "tftp"])
def test_the_installer_finds_the_seed(folder, kind, tmp_path, monkeypatch):
    keys, out = StackKeys.generate(), tmp_path / "medium"
    seed = Seed(authorized_key=keys.access.public, host_key=keys.installer.private, interface="from-the-seed")
    with monkeypatch.context() as patch:
        patch.setenv("PATH", "")
        medium.write(folder, seed, kind, out)
    place = {"usb": out / "installer.img"} if kind == "usb" else {"tftp": out}
    tftp_lines = uboot.tftp_lines(folder.board, server=qemu.TFTP_SERVER, address="")
    with qemu.Machine(folder.board, qemu.blank_disk(tmp_path / "disk.img"), **place) as machine:
        machine.stop_autoboot()
        machine.enter(uboot.usb_lines(folder.board) if kind == "usb" else tftp_lines)
        machine.expect("Server listening on", 300)
        if "from-the-seed" not in machine.console:
            machine.expect("from-the-seed")
        assert not re.search("Initramfs unpacking failed|carries no seed", machine.console)
