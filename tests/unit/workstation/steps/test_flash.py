import pytest
from cryptography.hazmat.primitives.serialization import load_ssh_private_key, load_ssh_public_key
from msgspec.structs import replace

from monok8s.base.errors import Failure
from monok8s.config.rules.changes import Profile
from monok8s.install.rules.discovery import Answer, fingerprint
from monok8s.model import clusterenv
from monok8s_pulumi.device import discovery
from monok8s_pulumi.steps import flash, profile
from monok8s_pulumi.steps.requests import ProfileRequest
from unit.workstation.fakefleet import FINGERPRINT, OURS, installed
from unit.workstation.fakes import KEYS


@pytest.fixture
def device(fake):
    return fake.blank("w1")


def flashed(device, **changes):
    return flash.flash(device.order(authorized_keys=("ssh-ed25519 the-operators",), **changes))


def test_a_blank_device_gets_the_release_its_settings_and_no_private_key_but_its_own(device):
    given, result = device.config, flashed(device)
    ((request, stream),) = device.written
    assert stream == b"kernelroot"
    assert request.authorized_keys == (KEYS.access.public, "ssh-ed25519 the-operators")
    assert request.release_key == KEYS.release.public
    host_key = load_ssh_private_key(request.host_key.encode(), None).public_key()
    assert host_key == load_ssh_public_key(KEYS.host("w1").public.encode())
    node = clusterenv.parse(request.cluster_env.encode(), "cluster.env")
    assert node == replace(given, node_labels=OURS)
    assert (result.host.name, result.host.address, result.role, result.install) == ("w1", "127.0.0.2", "worker", "new")


@pytest.mark.parametrize("system", ["installer", "slot"])
def test_a_finished_flash_is_recognised_and_not_repeated(device, system):
    device.set(install=installed("w1"))
    device.system = system
    assert flashed(device).install == "earlier"
    assert device.written == []


@pytest.mark.parametrize("system", ["installer", "slot"])
@pytest.mark.parametrize(
    ("change", "message"),
    [({"cni_plugin": "cilium"}, "was flashed for bridge"), ({"pod_subnet": "10.9.0.0/16"}, "podSubnet: cannot change")],
)
def test_a_device_is_not_taken_back_with_a_setting_that_it_does_not_have(device, system, change, message):
    device.set(install=installed("w1"))
    device.system = system
    with pytest.raises(Failure, match=message):
        flashed(device, node=replace(device.config, **change))


@pytest.mark.parametrize("disk", [None, installed("w1")], ids=["flashed", "taken-back"])
def test_only_a_device_that_is_taken_back_is_given_its_labels_again(device, disk):
    wanted = Profile(labels={"rack": "7"})
    device.set(install=disk)
    same = {"profile": wanted, "as_flashed": wanted, "kubeconfig": "", "release": ""}
    request = ProfileRequest(keys=KEYS, device=flashed(device), **same)
    device.become_member()
    profile.apply(request)
    assert (device.profile == wanted) == bool(disk)


def test_an_unfinished_flash_is_done_again(device):
    device.set(install=installed("w1", finished=False))
    assert flashed(device).install == "new"


def test_a_dropped_connection_is_tried_again(device):
    device.drops = 2
    assert flashed(device).install == "new"
    assert len(device.written) == 1


def test_a_long_build_does_not_use_up_the_wait_for_the_reboot(fake, device):
    fake.build_time = 3600
    assert flashed(device).install == "new"


def test_another_stacks_disk_is_written_only_with_its_fingerprint(device):
    device.set(install=installed("w1", stack="another"))
    with pytest.raises(Failure, match=f"refusing to flash w1.*{FINGERPRINT}"):
        flashed(device)
    assert device.written == []
    assert flashed(device, wipe=FINGERPRINT).install == "new"


def test_a_running_stranger_is_refused_with_the_ways_on(device):
    device.system, device.stranger = "slot", True
    with pytest.raises(Failure, match=r"refusing to flash w1.*Nothing was written.*keys import.*into the installer"):
        flashed(device)


def test_a_new_generation_needs_the_installer(fake):
    device = fake.running("w1")
    with pytest.raises(Failure, match=r"earlier generation.*start it into the installer"):
        flashed(device, generation=2)
    device.system = "installer"
    assert flashed(device, generation=2).install == "new"


@pytest.mark.parametrize("generation", [1, 2])
def test_a_running_device_with_an_unreadable_identity_is_left_alone(fake, generation):
    fake.form("w1", install=None)
    if generation == 1:
        assert flashed(fake["w1"], reinstalls=True).host.name == "w1"
    else:
        with pytest.raises(Failure, match=r"identity sector.*Nothing was changed.*into the installer"):
            flashed(fake["w1"], reinstalls=True, generation=generation)
    assert fake.done == []


def test_a_device_that_returns_to_the_installer_is_written_once_and_given_up(device):
    device.boots = False
    with pytest.raises(Failure, match="w1 has not started from its disk"):
        flashed(device)
    assert len(device.written) == 1


def test_a_rescue_system_is_reported_and_reinstalled_only_by_a_new_generation(fake):
    device = fake.running("w1")
    device.system = "rescue"
    with pytest.raises(Failure, match=r"in its rescue system.*raise devices.w1.generation"):
        flashed(device)
    assert device.system == "rescue"
    assert flashed(device, generation=2).install == "new"


def test_a_board_with_another_serial_is_refused(device):
    with pytest.raises(Failure, match=r"has the serial MT-1, and devices.w1.serial is MT-2. Nothing was written"):
        flashed(device, serial="MT-2")
    assert device.written == []


def lease(device, monkeypatch, serial="MT-1", key=KEYS.access.public, stranger=False):
    """Its installer has an address by DHCP, so it answers at its own only once it runs."""
    device.lease, device.stranger = "127.0.0.77", stranger
    answer = Answer(serial=serial, board="b", address=device.lease, system="installer", seed=fingerprint(key))
    monkeypatch.setattr(discovery, "find", lambda _: [discovery.Sighting(answer.address, answer)])


def test_an_installer_is_found_by_its_serial_and_the_device_awaited_at_its_address(device, monkeypatch):
    lease(device, monkeypatch)
    result = flashed(device, serial="MT-1")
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
def test_an_answer_to_a_probe_is_not_enough_to_be_flashed(device, monkeypatch, serial, settings, message):
    lease(device, monkeypatch, **settings)
    with pytest.raises(Failure, match=message):
        flashed(device, serial=serial)
    assert device.written == []
