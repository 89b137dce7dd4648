from types import SimpleNamespace

import pytest
from cryptography.hazmat.primitives.serialization import load_ssh_private_key, load_ssh_public_key
from msgspec.structs import replace

from monok8s.host.status import DeviceStatus
from monok8s.host.transfer import Unreachable
from monok8s.model import clusterenv, install, names
from monok8s.model.errors import Failure
from monok8s.model.nodeconfig import Network, NodeConfig
from monok8s_pulumi.config import ImageConfig
from monok8s_pulumi.steps import flash
from monok8s_pulumi.steps.requests import FlashOrder
from monok8s_pulumi.workstation import bundles
from monok8s_pulumi.workstation.recipe import Recipe
from monok8s_pulumi.workstation.ssh import Stranger
from workstation.fakes import KEYS, NEW

ORDER = FlashOrder(
    keys=KEYS,
    recipe=Recipe(id=NEW, image=ImageConfig()),
    node=NodeConfig(cluster_role="worker", network=Network(hostname="w1", management_cidr="127.0.0.2/24")),
    board="metal",
    disk="/dev/mmcblk0",
    generation=1,
    wipe="",
    authorized_keys=("ssh-ed25519 the-operators",),
    depots=(),
    lab="",
)
FINGERPRINT = "disk-0123456789ab"


def installed(stack=KEYS.stack_id, finished=True):
    identity = install.Identity(stack=stack, device="w1", generation=1)
    return install.Install(identity=identity, nonce="earlier", finished=finished)


class Device:
    """The connection to a device whose installer judges as the real one does."""

    def __init__(self, disk=None, *, installer=True, stranger=False, drops=0, boots=True):
        self.disk, self.installer, self.stranger, self.drops, self.boots = disk, installer, stranger, drops, boots
        self.written = []

    def status(self):
        if self.stranger:
            raise Stranger("it has another host key")
        return DeviceStatus(installer=True) if self.installer else DeviceStatus(install=self.disk)

    def run(self, *command, request=None, then=(), relay=False):
        assert self.installer
        match command:
            case ("ctl", "installer", "check"):
                survey = install.Survey(install=self.disk, holds_data=bool(self.disk), fingerprint=FINGERPRINT)
                return install.judge(request, survey).name.encode() + b"\n"
            case ("ctl", "installer", "flash"):
                self.disk = install.Install(identity=request.claim.identity, nonce="new", finished=not self.drops)
                if self.drops:
                    self.drops -= 1
                    raise Unreachable("the connection was closed")
                self.written.append((request, b"".join(then)))
            case ("ctl", "installer", "reboot"):
                self.installer = not (self.boots and self.disk.finished)
            case _:
                raise AssertionError(command)
        return b""


@pytest.fixture
def flashed(monkeypatch, clock):
    def run(device, build_time=0, **changes):
        def ensure(*_):
            clock.sleep(build_time)
            return SimpleNamespace(manifest=None, images=lambda: [b"kernel", b"root"])

        monkeypatch.setattr(bundles, "ensure", ensure)
        monkeypatch.setattr(flash, "Connection", lambda *_, **__: device)
        return flash.flash(replace(ORDER, **changes))

    return run


def test_a_blank_device_gets_the_release_its_settings_and_no_private_key_but_its_own(flashed):
    device = Device()
    result = flashed(device)
    ((request, stream),) = device.written
    assert stream == b"kernelroot"
    assert request.authorized_keys == (KEYS.access.public, "ssh-ed25519 the-operators")
    assert request.release_key == KEYS.release.public
    host_key = load_ssh_private_key(request.host_key.encode(), None).public_key()
    assert host_key == load_ssh_public_key(KEYS.host("w1").public.encode())
    node = clusterenv.parse(request.cluster_env.encode(), "cluster.env")
    assert node == replace(
        ORDER.node, node_labels={names.STACK_LABEL: KEYS.stack_id, names.GENERATION_LABEL: str(ORDER.generation)}
    )
    assert (result.host.name, result.host.address, result.role, result.install) == ("w1", "127.0.0.2", "worker", "new")


@pytest.mark.parametrize("installer", [True, False])
def test_a_finished_flash_is_recognised_and_not_repeated(flashed, installer):
    device = Device(installed(), installer=installer)
    assert flashed(device).install == "earlier"
    assert device.written == []


def test_an_unfinished_flash_is_done_again(flashed):
    assert flashed(Device(installed(finished=False))).install == "new"


def test_a_dropped_connection_is_tried_again(flashed):
    device = Device(drops=2)
    assert flashed(device).install == "new"
    assert len(device.written) == 1


def test_a_long_build_does_not_use_up_the_wait_for_the_reboot(flashed):
    assert flashed(Device(), build_time=3600).install == "new"


def test_another_stacks_disk_is_written_only_with_its_fingerprint(flashed):
    device = Device(installed(stack="another"))
    with pytest.raises(Failure, match=f"refusing to flash w1.*{FINGERPRINT}"):
        flashed(device)
    assert device.written == []
    assert flashed(device, wipe=FINGERPRINT).install == "new"


def test_a_running_stranger_is_refused_with_the_ways_on(flashed):
    with pytest.raises(Failure, match=r"refusing to flash w1.*Nothing was written.*keys import.*into the installer"):
        flashed(Device(installer=False, stranger=True))


def test_a_new_generation_needs_the_installer(flashed):
    with pytest.raises(Failure, match=r"earlier generation.*start it into the installer"):
        flashed(Device(installed(), installer=False), generation=2)
    assert flashed(Device(installed()), generation=2).install == "new"


def test_a_device_that_returns_to_the_installer_is_written_once_and_given_up(flashed):
    device = Device(boots=False)
    with pytest.raises(Failure, match="w1 has not started from its disk"):
        flashed(device)
    assert len(device.written) == 1
