"""An encrypted worker under OVMF, with an NVMe disk and an Intel card: from the ISO to a rollback and an upgrade."""

import re

import pytest

from support.lab import workstation as workstations
from support.lab.cluster import cordoned, eventually_runs
from support.lab.overlays import lay_over
from support.lab.workload import start_service
from support.lab.workstation import eventually, is_ready

pytestmark = pytest.mark.full
PLANE = {"role": "control-plane", "board": "lab", "address": "10.214.18.2/24"}
WORKER = {"role": "worker", "board": "qemu-uefi", "address": "10.214.18.3/24", "encryptData": True}
# The control plane has no dm-verity.
FAILS_UNDER_UEFI = "#!/bin/sh\n[ -e /dev/mapper/root ] || exec /usr/bin/busybox init\necho this init gives up\nexit 1\n"


@pytest.fixture(scope="module")
def workstation(tmp_path_factory):
    yield from workstations.lab(tmp_path_factory, "uefi", "1.34.3")


def test_it_joins_as_a_ready_node_whose_pod_reaches_a_service(workstation):
    workstation.configure(devices={"cp1": PLANE, "w1": WORKER}, upgrade={"flashProfile": "fast"})
    workstation.make("up")
    node = workstation.nodes()["w1"]
    assert is_ready(node)
    assert "+deb13" in node["status"]["nodeInfo"]["kernelVersion"]
    assert workstation.ssh("w1", "cat /run/monok8s/disk") == "nvme0n1"
    assert workstation.ssh("w1", "readlink /sys/class/net/eth0/device/driver").endswith("e1000e")
    checked = workstation.logged("monok8s", "check", "w1")
    assert "dm-verity" in checked and "its key is sealed to the TPM" in checked
    start_service(workstation)
    assert workstation.changes() == {}


def test_it_rolls_a_broken_release_back(workstation):
    # The emulator may take most of the machine.
    workstation.set_trial_deadline("cp1", 600)
    lay_over(workstation, {"usr/sbin/init": FAILS_UNDER_UEFI})
    output = workstation.up(fails=True)
    assert re.search(r"(?s)w1 did not reach \S+ the trial boot was rolled back.*this init gives up", output)
    eventually_runs(workstation, "v1.34.3", cp1="B", w1="A")
    assert cordoned(workstation) == []


def test_it_takes_an_upgrade(workstation):
    lay_over(workstation, {"etc/site": "mended\n"})
    workstation.up()
    eventually_runs(workstation, "v1.34.3", cp1="A", w1="B")
    assert workstation.ssh("w1", "cat /etc/site") == "mended"


def test_the_stack_unlocks_it_after_its_tpm_is_cleared(workstation):
    workstation.run("monok8s", "lab", "power-off", "w1")
    workstation.beside_disk("w1", "rm", "/disk/tpm")
    workstation.run("monok8s", "lab", "power-on", "w1")

    def is_locked():
        return "data is locked" in workstation.logged("docker", "logs", workstation.container("w1"))

    eventually(is_locked, "it asks for the recovery key", 600, 3)
    workstation.run("monok8s", "unlock", "w1")
    eventually(lambda: workstation.device_status("w1").get("bootstrapped"), "it has booted", 900, 3)
    eventually_runs(workstation, "v1.34.3", cp1="A", w1="B")
