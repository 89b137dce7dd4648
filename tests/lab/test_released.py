"""A cluster that the first release of monok8s made is taken over by this checkout. The tests run in this order."""

import re
import subprocess

import pytest

from support.cluster import boot_ids, eventually_runs, writing
from support.overlays import NO_SSHD, lay_over
from support.workstation import ROOT, lab

pytestmark = pytest.mark.full
RELEASED = "3631a2f"


@pytest.fixture(scope="module")
def released(tmp_path_factory):
    archive = subprocess.run(["git", "archive", RELEASED], cwd=ROOT, capture_output=True)
    if archive.returncode:
        pytest.skip("this copy lacks the project's history")
    folder = tmp_path_factory.mktemp("first-release")
    subprocess.run(["tar", "--extract"], cwd=folder, input=archive.stdout, check=True)
    return folder


@pytest.fixture(scope="module")
def workstation(tmp_path_factory, released):
    yield from lab(tmp_path_factory, "released", "1.33.4")


def test_the_first_release_forms_a_cluster(workstation, released):
    workstation.check_out(released)
    workstation.make("up")
    eventually_runs(workstation, "v1.33.4", cp1="A", w1="A")


def test_this_checkout_reads_its_state_and_would_flash_nothing(workstation):
    workstation.check_out(ROOT)
    workstation.make("setup")
    workstation.activate()
    assert re.search(r"w1 +worker +\S+ +v1\.33\.4\S+ +A +Ready", workstation.run("monok8s", "status"))
    assert "because of: monok8s itself" in workstation.preview()
    changes = workstation.changes()
    assert set(changes.values()) == {"create", "update"}, changes
    assert {name.partition("-")[0] for name in changes} <= {"release", "objects", "rollout", "settings", "join"}, (
        changes
    )
    assert all(name.endswith("-profile") for name in changes if name.startswith("join-")), changes


def test_the_old_slot_takes_back_a_trial_of_this_checkout(workstation):
    worker_boot = boot_ids(workstation)["w1"]
    workstation.set_trial_deadline("cp1", 75)
    lay_over(workstation, NO_SSHD)
    with writing(workstation):
        assert "the trial boot was rolled back" in workstation.up(fails=True)
    eventually_runs(workstation, "v1.33.4", cp1="A", w1="A")
    assert boot_ids(workstation)["w1"] == worker_boot
    workstation.set_trial_deadline("cp1", 180)


def test_the_nodes_move_to_this_checkout(workstation):
    workstation.configure(image={"overlay": None})
    with writing(workstation):
        workstation.up()
    eventually_runs(workstation, "v1.33.4", cp1="B", w1="B")
    assert workstation.changes() == {}


def test_they_take_what_the_first_release_did_not_have(workstation):
    workstation.configure(cluster={"kubelet": {"maxPods": 60}})
    workstation.up()
    assert {node["status"]["capacity"]["pods"] for node in workstation.nodes().values()} == {"60"}
