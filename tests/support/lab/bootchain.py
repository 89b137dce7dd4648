"""A device in QEMU, driven as the stack would drive it. Its releases have stand-ins for Kubernetes."""

import contextlib
import json
import mmap
import re
from pathlib import Path

from monok8s.base.errors import Unreachable
from monok8s.boot import disk as disks
from monok8s.boot.rules import bootstate, layout
from monok8s.install.rules import install
from monok8s.model import names
from monok8s.model.nodeconfig import Network, NodeConfig
from monok8s.model.slot import Slot
from monok8s.model.versions import Version
from monok8s.upgrade.rules.journal import UpgradeRequest
from monok8s_pulumi.build import bundles
from monok8s_pulumi.build.media import medium
from monok8s_pulumi.build.recipe import Recipe
from monok8s_pulumi.config import ImageConfig
from monok8s_pulumi.device.client import NodeClient
from monok8s_pulumi.device.ssh import Host
from monok8s_pulumi.steps import flash
from monok8s_pulumi.steps.requests import FlashOrder
from monok8s_pulumi.workstation import boards
from monok8s_pulumi.workstation.keys import StackKeys
from support.build import mirror
from support.lab import qemu, writelog
from support.lab.workstation import eventually

NAME = "w1"
VERSIONS = ("1.34.0", "1.34.1", "1.34.3")
STARTING = r"monok8s: starting (?P<release>v\S+) from slot (?P<slot>[AB]) of (?P<disk>\w+)(?P<trial> on trial)?\n"
INSTALLER_WAITS = r"the installer is waiting.*\n"
FIRMWARE = range(layout.TABLE_END, layout.FIRST_USABLE)
# Under emulation, on a busy machine.
SLOW = 900
# qemu-arm64, with an environment in flash as the Mono has.
_BOARD = {
    "extends": "qemu-arm64",
    "name": "with-flash",
    "uboot": {"bootargs": "console=ttyAMA0 panic=10 ${mtdparts}"},
    "hardware": {
        "environment": [{"label": "uboot-env", "size": hex(qemu.ENVIRONMENT_SIZE), "sectorSize": "0x40000"}],
    },
}
# The shape of the Mono's: no script, no initramfs, and the boot partition as the root.
STOCK_ENVIRONMENT = {
    "bootdelay": "1",
    "kernel_comp_addr_r": "0x50000000",
    "kernel_comp_size": "0x1600000",
    "mtdparts": "mtdparts=0.flash:64m(u-boot)ro,256k(uboot-env)",
    "bootcmd": "virtio scan; setenv bootargs console=ttyAMA0 root=/dev/vda1 rw rootwait ${mtdparts}; "
    "ext4load virtio 0:1 0x42000000 /boot/Image.gz && booti 0x42000000 - ${fdtcontroladdr}",
}


def stand_in_release(folder: Path, board: str, version: str, **image) -> Recipe:
    """Builds it. The lock file goes into the folder."""
    with contextlib.chdir(folder), mirror.serving(mirror.stand_ins(version)) as url:
        settings = ImageConfig(source="upstream", mirror=url, revision=mirror.REVISION, **image)
        recipe = Recipe.of(Version.parse(version), settings, [board])
        bundles.built(recipe, boards.find(board).board.name)
    return recipe


def with_firmware(disk: Path) -> Path:
    with disk.open("r+b") as file:
        file.seek(FIRMWARE.start)
        file.write(b"\xa5" * len(FIRMWARE))
    return disk


def keeps_firmware(disk: Path) -> bool:
    with disks.opened(disk) as opened:
        return opened.read(FIRMWARE.start, len(FIRMWARE)) == b"\xa5" * len(FIRMWARE)


class Device:
    def __init__(self, folder: Path, board: str = "") -> None:
        self.folder, self.keys, self._setting = folder, StackKeys.generate(), board or str(folder / "board")
        if not board:
            (folder / "board").mkdir()
            (folder / "board/board.json").write_text(json.dumps(_BOARD))
        self.board_folder = boards.find(self._setting)
        self.board = self.board_folder.board
        self._recipes: dict[str, Recipe] = {}

    def recipe(self, version: str) -> Recipe:
        if version not in self._recipes:
            self._recipes[version] = stand_in_release(self.folder, self._setting, version)
        return self._recipes[version]

    def bundle(self, version: str) -> bundles.Bundle:
        return bundles.ensure(self.recipe(version), self.board.name, self.keys)

    def medium(self, kind: medium.Kind) -> Path:
        seed = install.Seed(authorized_key=self.keys.access.public, host_key=self.keys.installer.private)
        medium.write(self.board_folder, seed, kind, self.folder / kind)
        return self.folder / kind

    def client(self, machine: qemu.Machine, *, or_installer: bool = False) -> NodeClient:
        return NodeClient(
            self.keys, Host(name=NAME, address="127.0.0.1", port=machine.ssh_port), or_installer=or_installer
        )

    def status(self, machine: qemu.Machine, *, or_installer: bool = False):
        def answer():
            with contextlib.suppress(Unreachable):
                return self.client(machine, or_installer=or_installer).status()

        return eventually(answer, "the device answers SSH", SLOW)

    def shell(self, machine: qemu.Machine, line: str) -> str:
        return self.client(machine).ssh.run("sh", "-c", line).decode().strip()

    def flash(self, machine: qemu.Machine) -> None:
        machine.expect(INSTALLER_WAITS, SLOW)
        self.write(machine)

    def write(self, machine: qemu.Machine, *, disk: str = "", interface: str = "", generation: int = 1, **more) -> None:
        status = self.status(machine, or_installer=True)
        assert status.installer and status.serial == "52:54:00:12:34:56"
        network = Network(hostname=NAME, management_iface=interface, management_cidr=f"{qemu.GUEST}/24")
        order = FlashOrder(
            keys=self.keys,
            recipe=self.recipe(VERSIONS[0]),
            node=NodeConfig(cluster_role="worker", network=network),
            board=self.board.name,
            disk=disk or self.board.disk,
            generation=generation,
            wipe="",
            authorized_keys=(),
            depots=(),
            lab="",
            **more,
        )
        client = self.client(machine, or_installer=True)
        identity = install.Identity(stack=self.keys.stack_id, device=NAME, generation=generation)
        flash._write(order, client, status, install.Claim(identity=identity, disk=order.disk))
        client.leave_installer()

    def depot_file(self, path: str) -> bytes:
        version, name = path.split("/")
        bundle = self.bundle(version)
        own = {names.MANIFEST: bundle.signed, names.SIGNATURE: bundle.signature}
        return own.get(name) or (bundle.folder / name).read_bytes()

    def settle(self, machine: qemu.Machine) -> None:
        """Bootstrap goes as far as it can without a cluster."""
        self.status(machine)
        last = "tail -n1 /var/log/monok8s/bootstrap.log"
        eventually(lambda: "waiting to be told" in self.shell(machine, last), "bootstrap waits", SLOW, interval=3)

    def try_release(self, machine: qemu.Machine, version: str) -> re.Match[str]:
        url = f"http://{qemu.HTTP_SERVER}/{version}"
        request = UpgradeRequest(release=self.recipe(version).id, bundle_url=url, attempt=version, flash_profile="fast")
        self.client(machine).ssh.run("ctl", "hop", "stage", request=request)
        # The reboot may take the answer with it.
        with contextlib.suppress(Unreachable):
            self.client(machine).ssh.run("ctl", "hop", "arm", request=request)
        started = machine.expect(STARTING, SLOW)
        self.settle(machine)
        assert self.status(machine).hop.stage == "trial"
        return started

    def upgrade(self, machine: qemu.Machine, version: str) -> re.Match[str]:
        """The node's own hop. Only the gate, which needs Kubernetes, is passed by hand."""
        started = self.try_release(machine, version)
        passing = "from monok8s.system.machine import Machine; from monok8s.upgrade.host import trial; "
        passing += "m = Machine.this(); trial.commit(m); trial.close(m)"
        self.client(machine).ssh.run("python3", "-c", passing)
        return started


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


def writes(log):
    return [entry for entry in writelog.entries(log) if isinstance(entry, writelog.Write)]


def arm_b(disk):
    with disks.opened(disk) as opened:
        opened.write_record(bootstate.TRIAL, bootstate.trial_mark(Slot.B))
