"""Two minors in one `pulumi up`, a trial that fails, and changes to the fleet. The tests run in this order."""

import itertools
import re
import shutil
import threading
from contextlib import contextmanager

import pytest

from monok8s.model import layout
from support.cluster import assert_cluster_runs, etcd_version
from support.workstation import Workstation, eventually

pytestmark = pytest.mark.full


@pytest.fixture(scope="module")
def workstation(tmp_path_factory):
    machine = Workstation(tmp_path_factory.mktemp("hard-paths"), "test-hard-paths")
    machine.stack_file.write_text(machine.stack_file.read_text().replace("1.33.4", "1.32.3"))
    machine.make("down")
    yield machine
    machine.discard()


@contextmanager
def writing(workstation):
    """Yields the names of the ConfigMaps that the API acknowledged, each with the version that then answered."""
    acknowledged, stop = {}, threading.Event()

    def write():
        for number in itertools.count():
            if stop.wait(1):
                return
            if not workstation.attempt(
                "kubectl", "create", "configmap", f"w-{number}", "--request-timeout=3s"
            ).returncode:
                acknowledged[f"w-{number}"] = workstation.api_version()

    thread = threading.Thread(target=write)
    thread.start()
    try:
        yield acknowledged
    finally:
        stop.set()
        thread.join()


def test_the_oldest_version_forms_a_cluster(workstation):
    workstation.make("up")
    assert_cluster_runs(workstation, "v1.32.3", cp1="A", w1="A")


def test_a_trial_that_never_passes_is_rolled_back_and_loses_no_write(workstation):
    workstation.run("kubectl", "cordon", "w1")
    workstation.run("pulumi", "config", "set", "version", "1.34.0")
    plan = re.findall(r"\d\. (\w+): \S+ to (v[\d.]+)", workstation.logged("pulumi", "preview", "--non-interactive"))
    assert plan == [("cp1", "v1.33.4"), ("cp1", "v1.34.0"), ("w1", "v1.34.0")]

    def set_host_key_mode(mode):
        workstation.run("docker", "exec", workstation.container("cp1"), "chmod", mode, "/data/ssh/host_key")

    def spoil_the_second_hop():
        eventually(lambda: workstation.device_status("cp1").get("slot") == "B", "the first hop has booted", 1800)
        # The next sshd refuses a key that others can read, and the gate needs sshd. All else serves.
        set_host_key_mode("644")

    spoiler = threading.Thread(target=spoil_the_second_hop, daemon=True)
    spoiler.start()
    with writing(workstation) as acknowledged:
        output = workstation.up(fails=True)
    assert re.search(r"cp1 did not reach v1\.34\.0\S+: the trial boot was rolled back.*sshd does not answer", output)
    set_host_key_mode("600")

    assert "v1.34.0" in acknowledged.values()
    assert acknowledged.keys() <= {item["metadata"]["name"] for item in workstation.get("configmaps")["items"]}
    assert workstation.api_version() == "v1.33.4"
    assert etcd_version(workstation) == "3.6"
    assert not workstation.nodes()["cp1"]["spec"].get("unschedulable")
    assert workstation.device_status("w1")["hop"] is None


def test_the_release_is_tried_again_only_when_asked(workstation):
    assert "Staging" not in workstation.up(fails=True)
    eventually(lambda: workstation.device_status("cp1").get("bootstrapped"), "cp1 has started")
    workstation.run("monok8s", "retry")
    workstation.up()
    assert workstation.nodes()["w1"]["spec"]["unschedulable"], "the operator's cordon stays"
    workstation.run("kubectl", "uncordon", "w1")
    assert_cluster_runs(workstation, "v1.34.0", cp1="A", w1="B")


def test_a_raised_generation_reinstalls_a_worker_through_the_installer(workstation):
    workstation.ssh("w1", "touch /var/old")
    workstation.run("pulumi", "config", "set", "--path", "devices.w1.generation", "2")
    assert "start it into the installer" in workstation.up(fails=True)
    workstation.run("monok8s", "lab", "power-on", "w1", "--installer")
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
