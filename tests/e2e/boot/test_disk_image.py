"""A worker under OVMF whose disk is the file of `monok8s media disk`, enlarged as a hypervisor would."""

import re

import pytest

from support.lab import workstation as workstations
from support.lab.workstation import eventually, is_ready

pytestmark = pytest.mark.full
PLANE = {"role": "control-plane", "board": "lab", "address": "10.214.18.2/24"}
WORKER = {"role": "worker", "board": "qemu-uefi", "address": "10.214.18.3/24"}


@pytest.fixture(scope="module")
def workstation(tmp_path_factory):
    yield from workstations.lab(tmp_path_factory, "image", "1.34.3")


def test_it_becomes_a_ready_node_with_no_installer(workstation, tmp_path):
    workstation.configure(devices={"cp1": PLANE, "w1": WORKER})
    workstation.select_stack("--create")
    workstation.run("monok8s", "media", "disk", "w1", str(tmp_path / "w1.qcow2"))
    assert (tmp_path / "w1.qcow2").stat().st_mode & 0o777 == 0o600
    image = workstation.run("docker", "images", "--quiet", "monok8s.invalid/medium").split()[0]
    volumes = (f"--volume={tmp_path}:/in", f"--volume={workstation.container('w1')}:/disk")
    importing = "qemu-img convert -fqcow2 /in/w1.qcow2 /disk/disk.img && truncate -s 24G /disk/disk.img"
    workstation.run("docker", "run", "--rm", "--network=none", *volumes, "--entrypoint=sh", image, "-c", importing)
    assert "w1: flashing" not in workstation.make("up")
    assert is_ready(workstation.nodes()["w1"])
    assert "installer" not in workstation.run("docker", "logs", workstation.container("w1"))
    assert int(workstation.ssh("w1", "df -BG --output=size /data").split()[-1].rstrip("G")) >= 17
    assert workstation.changes() == {}


def test_discover_lists_its_disk_and_its_port(workstation):
    workstation.run("monok8s", "lab", "power-on", "w1", "--installer")

    def answer():
        return workstation.attempt("monok8s", "discover", "--network=10.214.18.0/29").stdout

    listing = eventually(answer, "the installer answers", 600)
    assert re.search(
        r"qemu-uefi +10.214.18.3 .*\n +disk +SYSTEM \(26 GB.*\n +interface +\S{17} \(eth0, link\)", listing
    )
