"""Changes to the fleet, down to one node. The tests run in this order."""

import re
import shutil

import pytest

from monok8s.model import layout
from support.cluster import assert_cluster_runs
from support.workstation import eventually, lab

pytestmark = pytest.mark.full


@pytest.fixture(scope="module")
def workstation(tmp_path_factory):
    yield from lab(tmp_path_factory, "fleet", "1.34.0")


def test_a_raised_generation_reinstalls_a_running_worker(workstation):
    workstation.make("up")
    workstation.ssh("w1", "touch /var/old")
    workstation.run("pulumi", "config", "set", "--path", "devices.w1.generation", "2")
    workstation.up()
    assert_cluster_runs(workstation, "v1.34.0", cp1="A", w1="A")
    assert workstation.ssh("w1", "find /var -maxdepth 1 -name old") == ""


def test_one_worker_replaces_another(workstation):
    workstation.run("pulumi", "config", "rm", "--path", "devices.w1")
    for key, value in (("role", "worker"), ("board", "lab"), ("labels.rack", "top")):
        workstation.run("pulumi", "config", "set", "--path", f"devices.w2.{key}", value)
    workstation.up()
    eventually(lambda: len(workstation.get("pods", "--namespace=kube-system")["items"]) == 8, "w1's pods are gone")
    assert_cluster_runs(workstation, "v1.34.0", cp1="A", w2="A")
    assert workstation.nodes()["w2"]["metadata"]["labels"]["rack"] == "top"
    assert len(workstation.leftovers()) == 5


def test_with_state_and_keys_lost_the_printed_fingerprint_erases_a_disk(workstation):
    workstation.run("pulumi", "config", "rm", "--path", "devices.w2")
    workstation.run("monok8s", "lab", "power-off", "w2")
    workstation.run("monok8s", "lab", "power-on", "cp1", "--installer")
    shutil.rmtree(workstation.state)
    fingerprint = re.search(r"devices\.cp1\.wipe to (\S+)", workstation.make("up", fails=True))[1]
    workstation.run("pulumi", "config", "set", "--path", "devices.cp1.wipe", fingerprint)
    workstation.up()
    assert_cluster_runs(workstation, "v1.34.0", cp1="A")
    assert [item["metadata"]["name"] for item in workstation.get("configmaps")["items"]] == ["kube-root-ca.crt"]


def test_a_cluster_of_one_node_takes_a_new_revision(workstation):
    workstation.run("pulumi", "config", "set", "--path", "image.revision", "2")
    workstation.up()
    assert_cluster_runs(workstation, "v1.34.0", cp1="B")


def test_a_committed_slot_that_is_damaged_gives_way_to_its_fallback(workstation):
    workstation.run("monok8s", "lab", "power-off", "cp1")
    superblock = (f"seek={layout.fixed('rootfsB').start // 4096}", "bs=4096", "count=1", "conv=notrunc")
    workstation.beside_disk("cp1", "dd", "if=/dev/zero", "of=/disk/disk.img", *superblock)
    workstation.run("monok8s", "lab", "power-on", "cp1")
    eventually(lambda: workstation.device_status("cp1").get("slot") == "A", "the fallback has booted")
    # The OSUpgrade still names the newer release, so the node stages it afresh.
    eventually(lambda: workstation.device_status("cp1").get("slot") == "B", "the node has mended itself", 600)
