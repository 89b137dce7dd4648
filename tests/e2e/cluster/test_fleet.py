"""Changes to the fleet, down to one node."""

import re
import shutil

import pytest

from monok8s.boot.rules import layout
from support.lab.cluster import assert_cluster_runs
from support.lab.workstation import eventually

pytestmark = pytest.mark.full


def test_a_raised_generation_reinstalls_a_running_worker(cluster):
    cluster.ssh("w1", "touch /var/old")
    cluster.run("pulumi", "config", "set", "--path", "devices.w1.generation", "2")
    cluster.up()
    assert_cluster_runs(cluster, "v1.33.4", cp1="A", w1="A")
    assert cluster.ssh("w1", "find /var -maxdepth 1 -name old") == ""


def test_one_worker_replaces_another(cluster):
    cluster.run("pulumi", "config", "rm", "--path", "devices.w1")
    for key, value in (("role", "worker"), ("board", "lab"), ("labels.rack", "top")):
        cluster.run("pulumi", "config", "set", "--path", f"devices.w2.{key}", value)
    cluster.up()
    eventually(lambda: len(cluster.get("pods", "--namespace=kube-system")["items"]) == 8, "w1's pods are gone")
    assert_cluster_runs(cluster, "v1.33.4", cp1="A", w2="A")
    assert cluster.nodes()["w2"]["metadata"]["labels"]["rack"] == "top"
    assert len(cluster.leftovers()) == 5


def test_with_state_and_keys_lost_the_printed_fingerprint_erases_a_disk(lone_cluster):
    cluster = lone_cluster
    cluster.run("kubectl", "create", "configmap", "erased")
    cluster.run("monok8s", "lab", "power-on", "cp1", "--installer")
    shutil.rmtree(cluster.state)
    fingerprint = re.search(r"devices\.cp1\.wipe to (\S+)", cluster.make("up", fails=True))[1]
    cluster.run("pulumi", "config", "set", "--path", "devices.cp1.wipe", fingerprint)
    cluster.up()
    assert_cluster_runs(cluster, "v1.33.4", cp1="A")
    assert [item["metadata"]["name"] for item in cluster.get("configmaps")["items"]] == ["kube-root-ca.crt"]


def test_a_lone_node_takes_a_new_revision_and_falls_back_when_that_slot_is_damaged(lone_cluster):
    cluster = lone_cluster
    cluster.run("pulumi", "config", "set", "--path", "image.revision", "2")
    cluster.up()
    assert_cluster_runs(cluster, "v1.33.4", cp1="B")

    cluster.run("monok8s", "lab", "power-off", "cp1")
    superblock = (f"seek={layout.fixed('rootfsB').start // 4096}", "bs=4096", "count=1", "conv=notrunc")
    cluster.beside_disk("cp1", "dd", "if=/dev/zero", "of=/disk/disk.img", *superblock)
    cluster.run("monok8s", "lab", "power-on", "cp1")
    eventually(lambda: cluster.device_status("cp1").get("slot") == "A", "the fallback has booted")
    # The OSUpgrade still names the newer release, so the node stages it afresh.
    eventually(lambda: cluster.device_status("cp1").get("slot") == "B", "the node has mended itself", 600)
