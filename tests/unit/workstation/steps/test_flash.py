from types import SimpleNamespace

import pytest
from cryptography.hazmat.primitives.serialization import load_ssh_private_key, load_ssh_public_key
from msgspec.structs import replace

from monok8s.base.errors import Failure, Unreachable
from monok8s.config.rules.changes import Profile
from monok8s.install.rules import install
from monok8s.install.rules.discovery import Answer, fingerprint
from monok8s.model import clusterenv, names
from monok8s.model.nodeconfig import Network, NodeConfig
from monok8s.observe.status import DeviceStatus
from monok8s_pulumi.build import bundles
from monok8s_pulumi.build.recipe import Recipe
from monok8s_pulumi.config import ImageConfig
from monok8s_pulumi.device import discovery
from monok8s_pulumi.device.ssh import Connection, Host, Stranger
from monok8s_pulumi.steps import flash, locate, profile
from monok8s_pulumi.steps.requests import FlashOrder, ProfileRequest
from unit.workstation.fakes import KEYS, NEW

ORDER = FlashOrder(
    keys=KEYS,
    recipe=Recipe(id=NEW, image=ImageConfig()),
    node=NodeConfig(cluster_role="worker", network=Network(hostname="w1", management_cidr="127.0.0.2/24")),
    board="mono-gateway",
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
        self.host, self.rescue = Host(name="w1", address="127.0.0.2"), False

    def status(self):
        if self.stranger:
            raise Stranger("it has another host key")
        if self.installer:
            return DeviceStatus(installer=True, rescue=self.rescue, serial="MT-1")
        return DeviceStatus(install=self.disk)

    def run(self, *command, request=None, then=(), relay=False):
        if command[0] == "cat" and not self.installer:
            return clusterenv.render(ORDER.node).encode()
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
                self.rescue = False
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


@pytest.mark.parametrize("installer", [True, False])
@pytest.mark.parametrize(
    ("change", "message"),
    [({"cni_plugin": "cilium"}, "was flashed for bridge"), ({"pod_subnet": "10.9.0.0/16"}, "podSubnet: cannot change")],
)
def test_a_device_is_not_taken_back_with_a_setting_that_it_does_not_have(flashed, installer, change, message):
    with pytest.raises(Failure, match=message):
        flashed(Device(installed(), installer=installer), node=replace(ORDER.node, **change))


@pytest.mark.parametrize("disk", [None, installed()], ids=["flashed", "taken-back"])
def test_only_a_device_that_is_taken_back_is_given_its_labels_again(flashed, monkeypatch, disk):
    wanted, given = Profile(labels={"rack": "7"}), []

    def run(_, *command, request=None, **__):
        given.append(request)
        return b"{}" if "status" in command else clusterenv.render(ORDER.node).encode()

    monkeypatch.setattr(Connection, "run", run)
    same = {"profile": wanted, "as_flashed": wanted, "kubeconfig": "", "release": ""}
    profile.apply(ProfileRequest(keys=KEYS, device=flashed(Device(disk)), **same))
    assert (wanted in given) == bool(disk)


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


@pytest.mark.parametrize("generation", [1, 2])
def test_a_running_device_with_an_unreadable_identity_is_left_alone(flashed, monkeypatch, generation):
    labels = {names.STACK_LABEL: KEYS.stack_id, names.GENERATION_LABEL: "1"}
    files = {"cat": clusterenv.render(replace(ORDER.node, node_labels=labels)).encode()}
    status = DeviceStatus(member=True, takes_changes=True, boot_id="boot")
    device = SimpleNamespace(host=Device().host, status=lambda: status, run=lambda program, *_: files[program])
    monkeypatch.setattr(flash.removal, "to_rescue", lambda *_: pytest.fail("it was taken out of its cluster"))
    if generation == 1:
        assert flashed(device, reinstalls=True).host.name == "w1"
    else:
        with pytest.raises(Failure, match=r"identity sector.*Nothing was changed.*into the installer"):
            flashed(device, reinstalls=True, generation=generation)


def test_a_device_that_returns_to_the_installer_is_written_once_and_given_up(flashed):
    device = Device(boots=False)
    with pytest.raises(Failure, match="w1 has not started from its disk"):
        flashed(device)
    assert len(device.written) == 1


def test_a_rescue_system_is_reported_and_reinstalled_only_by_a_new_generation(flashed):
    device = Device(installed())
    device.rescue = True
    with pytest.raises(Failure, match=r"in its rescue system.*raise devices.w1.generation"):
        flashed(device)
    assert device.installer
    assert flashed(device, generation=2).install == "new"


def test_a_board_with_another_serial_is_refused(flashed):
    device = Device()
    with pytest.raises(Failure, match=r"has the serial MT-1, and devices.w1.serial is MT-2. Nothing was written"):
        flashed(device, serial="MT-2")
    assert device.written == []


class Leased(Device):
    """Its installer has an address by DHCP, so it answers at its own only once it runs."""

    def __init__(self, monkeypatch, serial="MT-1", key=KEYS.access.public, **settings):
        super().__init__(**settings)
        answer = Answer(serial=serial, board="b", address="127.0.0.77", system="installer", seed=fingerprint(key))
        monkeypatch.setattr(discovery, "find", lambda _: [discovery.Sighting(answer.address, answer)])
        lease = SimpleNamespace(host=Host(name="w1", address=answer.address), status=super().status, run=self.run)
        monkeypatch.setattr(locate, "Connection", lambda *_, **__: lease)

    def status(self):
        if self.installer:
            raise Unreachable("w1 does not answer")
        return super().status()


def test_an_installer_is_found_by_its_serial_and_the_device_awaited_at_its_address(flashed, monkeypatch):
    result = flashed(Leased(monkeypatch), serial="MT-1")
    assert (result.install, result.host.address) == ("new", "127.0.0.2")


@pytest.mark.parametrize(
    ("serial", "settings", "message"),
    [
        ("", {}, r"MT-1 at 127.0.0.77\); set devices.w1.serial"),
        ("MT-2", {}, "none has the serial MT-2"),
        ("MT-2", {"serial": "MT-2"}, "the board at 127.0.0.77 has the serial MT-1"),
        ("MT-1", {"key": "ssh-ed25519 other"}, "lacks this stack's seed"),
        ("MT-1", {"stranger": True}, "another host key. Gave up"),
    ],
)
def test_an_answer_to_a_probe_is_not_enough_to_be_flashed(flashed, monkeypatch, serial, settings, message):
    device = Leased(monkeypatch, **settings)
    with pytest.raises(Failure, match=message):
        flashed(device, serial=serial)
    assert device.written == []
