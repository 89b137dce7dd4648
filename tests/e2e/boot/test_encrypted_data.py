"""An encrypted data partition under OVMF and swtpm. The tests share one disk and one TPM, and go in order."""

import os
import subprocess
from urllib.parse import urlsplit

import pytest
from msgspec.structs import replace

from monok8s.base import units
from monok8s.base.errors import Failure, Unreachable
from monok8s.boot.rules import bootstate, layout
from monok8s.model.slot import Slot
from monok8s_pulumi.device import sshkeys
from monok8s_pulumi.workstation import secureboot
from support import depot
from support.lab import qemu
from support.lab.bootchain import INSTALLER_WAITS, NAME, SLOW, VERSIONS, Device, flip, started

pytestmark = pytest.mark.full
LOCKED = "data is locked"
SECRET = "a-secret-that-only-data-holds"
# With the partition open, only a key that the TPM gives out passes this.
ASK_THE_TPM = (
    "cryptsetup open --test-passphrase --token-only /dev/monok8s/data 2>/dev/null && echo given || echo refused"
)


@pytest.fixture(scope="module")
def device(tmp_path_factory):
    device = Device(tmp_path_factory.mktemp("encrypted"), "uefi-amd64")
    device.keys = replace(device.keys, secure_boot=secureboot.generate(device.keys.stack_id))
    device.recipe(VERSIONS[0])
    return device


@pytest.fixture(scope="module")
def disk(device):
    yield qemu.blank_disk(device.folder / "disk.img")
    (device.folder / "disk.img").unlink()


@pytest.fixture(scope="module")
def tpm(device):
    return device.folder / "tpm"


@pytest.fixture(scope="module")
def enrolled(device):
    return qemu.enrolled(device.folder, device.keys.secure_boot.certificate)


def holds(disk, text):
    # Its holes are left out.
    line = 'tar --create --sparse "$0" 2>/dev/null | grep -qaF -e "$1"'
    return subprocess.run(["sh", "-c", line, disk, text]).returncode == 0


def unlock(device, machine):
    machine.expect(LOCKED, SLOW)
    assert device.status(machine, or_installer=True).locked
    sshkeys.unlock(device.client(machine))
    assert started(machine) == (Slot.A, False)
    device.settle(machine)
    assert device.shell(machine, "cat /data/secret") == SECRET


def test_the_tpm_opens_it_once_in_a_boot_and_the_disk_shows_no_secret(device, disk, tpm):
    with qemu.Machine(device.board, disk, tpm=tpm, cd=device.medium("usb") / "installer.img") as machine:
        machine.expect(INSTALLER_WAITS, SLOW)
        device.write(machine, encrypt_data=True)
        assert started(machine) == (Slot.A, False)
        device.settle(machine)
        assert device.status(machine).encrypted
        assert "its key is sealed to the TPM" in device.shell(machine, "ctl check || true")
        assert device.shell(machine, ASK_THE_TPM) == "refused"
        device.shell(machine, f"echo {SECRET} > /data/secret && sync")
    # The line of an OpenSSH key that holds its private part.
    host, rescue = (device.keys.host(NAME), device.keys.rescue(NAME))
    assert not any(holds(disk, text) for text in (SECRET, host.private.splitlines()[4], device.keys.recovery(NAME)))
    assert holds(disk, rescue.private.splitlines()[4])


def test_turning_secure_boot_on_locks_it_and_a_locked_device_gives_no_shell(device, disk, tpm, enrolled):
    with qemu.Machine(device.board, disk, tpm=tpm, secure_boot=enrolled) as machine:
        machine.expect("the TPM does not open data", SLOW)
        device.status(machine, or_installer=True)
        with pytest.raises(Unreachable, match="run `monok8s unlock w1`"):
            device.client(machine).status()
        locked = device.client(machine, or_installer=True).ssh
        with pytest.raises(Failure, match="its data is locked"):
            locked.run("id")
        with pytest.raises(Failure, match="no recovery key of this stack opens"):
            locked.run("ctl", "data", "unlock", request=[device.keys.recovery("another")])
        unlock(device, machine)
        device.shell(machine, "sync")


def test_it_grows_and_opens_after_an_upgrade_and_after_a_rollback(device, disk, tpm, enrolled):
    os.truncate(disk, 16 * units.GIB)
    device.recipe(VERSIONS[1])
    with (
        depot.serving("127.0.0.1", device.depot_file) as url,
        qemu.Machine(device.board, disk, tpm=tpm, secure_boot=enrolled, http_port=urlsplit(url).port) as machine,
    ):
        assert started(machine) == (Slot.A, False)
        device.settle(machine)
        size = int(device.shell(machine, "df -B1 --output=size /data").split()[-1])
        assert size > 0.95 * layout.data(16 * units.GIB).size
        # Left uncommitted, so that the next boot is its rollback.
        device.try_release(machine, VERSIONS[1])
        assert device.status(machine).slot == "B"
        assert device.shell(machine, "cat /data/secret && sync") == SECRET
        assert LOCKED not in machine.console
    with qemu.Machine(device.board, disk, tpm=tpm, secure_boot=enrolled) as machine:
        assert started(machine) == (Slot.A, False)
        assert device.status(machine).slot == "A"
        assert device.shell(machine, "cat /data/secret") == SECRET
        earlier, device.keys = device.keys, device.keys.rotated()
        sshkeys.replace_on(device.client(machine))
        trying = "cryptsetup open --test-passphrase --disable-external-tokens /dev/monok8s/data; echo $?"
        for keys, status in ((earlier, b"2\n"), (device.keys, b"0\n")):
            assert device.client(machine).ssh.run("sh", "-c", trying, then=[keys.recovery(NAME).encode()]) == status
        device.shell(machine, "sync")


def test_after_the_tpm_is_cleared_the_recovery_key_opens_it_and_seals_it_again(device, disk, tpm, enrolled):
    tpm.unlink()
    # The second header is enough.
    with disk.open("r+b") as file:
        file.seek(layout.data(disk.stat().st_size).start)
        file.write(bytes(4096))
    with qemu.Machine(device.board, disk, tpm=tpm, secure_boot=enrolled) as machine:
        unlock(device, machine)
        device.shell(machine, "sync")
    with qemu.Machine(device.board, disk, tpm=tpm, secure_boot=enrolled) as machine:
        assert machine.expect(f"{LOCKED}|starting v", SLOW)[0] != LOCKED


def test_the_signed_rescue_system_gets_nothing_from_the_tpm(device, disk, tpm, enrolled):
    for offset in bootstate.COPIES:
        flip(disk, "bootstate", offset=offset + 20)
    with qemu.Machine(device.board, disk, tpm=tpm, secure_boot=enrolled) as machine:
        assert "rescue" in machine.expect(INSTALLER_WAITS, SLOW)[0]
        device.status(machine, or_installer=True)
        asking = ASK_THE_TPM.replace("monok8s/data", "nvme0n1p7")
        rescue = device.client(machine, or_installer=True).ssh
        assert (
            rescue.run("sh", "-c", f"cryptsetup luksDump /dev/nvme0n1p7 | grep -c systemd-tpm2; {asking}")
            == b"1\nrefused\n"
        )
