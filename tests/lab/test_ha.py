"""Three control planes through an upgrade, deaths, changes of the fleet and a restore. The tests run in this order."""

import json
import re

import pytest

from support import runbook
from support.client import in_use
from support.cluster import boot_ids, cordoned
from support.overlays import lay_over
from support.workstation import eventually, is_ready, lab

pytestmark = pytest.mark.full
VIRTUAL_IP = "10.213.77.100"
MARK = "/opt/monok8s/config/break-the-next-release"
# The gate needs sshd. All else serves, the new etcd too.
BREAKS_MARKED_NODES = {
    "usr/lib/monok8s/migrations/1.34/10-break": f"#!/bin/sh\n[ ! -e {MARK} ] || rc-service sshd stop\n"
}


@pytest.fixture(scope="module")
def workstation(tmp_path_factory):
    yield from lab(tmp_path_factory, "ha", "1.33.4")


def members(workstation, asked="cp1"):
    return {member["name"]: member for member in json.loads(workstation.ssh(asked, "ctl etcd members"))}


def holders(workstation, *planes):
    return [name for name in planes if VIRTUAL_IP in workstation.at_console(name, "ip -4 address")]


def assert_whole(workstation, *names):
    def ready():
        nodes = workstation.nodes()
        return sorted(nodes) == sorted(names) and all(map(is_ready, nodes.values())) and not cordoned(workstation)

    planes = sorted(name for name in names if name.startswith("cp"))
    eventually(ready, f"exactly {names} are Ready")
    assert {name: m["healthy"] for name, m in members(workstation, planes[0]).items()} == dict.fromkeys(planes, True)
    assert len(holders(workstation, *planes)) == 1


def versions(workstation):
    return {name: node["status"]["nodeInfo"]["kubeletVersion"] for name, node in workstation.nodes().items()}


def refusal(workstation, **change):
    kept = workstation.stack_file.read_text()
    workstation.configure(**change)
    try:
        return workstation.logged("pulumi", "preview", "--non-interactive", fails=True)
    finally:
        workstation.stack_file.write_text(kept)


def test_a_cluster_grows_from_one_control_plane_to_three(workstation):
    workstation.configure(cluster={"virtualIP": VIRTUAL_IP})
    workstation.make("up")
    assert workstation.run("pulumi", "stack", "output", "endpoint").strip() == f"{VIRTUAL_IP}:6443"
    workstation.configure(devices={"cp2": {"role": "control-plane", "board": "lab"}})
    assert "two control planes are less safe" in workstation.preview()
    with in_use(workstation, "growing to three"):
        assert "less safe" not in runbook.follow(workstation, "high-availability.md", "Grow to three")
    assert_whole(workstation, "cp1", "cp2", "cp3", "w1")
    assert workstation.changes() == {}


def test_with_one_off_the_cluster_works_and_no_upgrade_starts(workstation):
    (holder,) = holders(workstation, "cp1", "cp2", "cp3")
    other = min({"cp1", "cp2", "cp3"} - {holder})
    with in_use(workstation, "a power cut") as client:
        workstation.run("monok8s", "lab", "power-off", holder)
        client.await_writes()
    assert f"no upgrade starts while the control plane {holder} is down" in refusal(workstation, version="1.34.3")
    assert f"without {other} etcd would have no quorum" in refusal(workstation, devices={other: None})
    assert "would lose its quorum" in workstation.logged("monok8s", "reboot", other, fails=True)
    workstation.run("monok8s", "lab", "power-on", holder)
    eventually(lambda: workstation.device_status(holder).get("bootstrapped"), "it is back")
    assert_whole(workstation, "cp1", "cp2", "cp3", "w1")


def test_a_release_that_fails_on_the_second_control_plane_rolls_it_back_alone_and_then_succeeds(workstation):
    first, *later = sorted(found := members(workstation), key=lambda name: (found[name]["leader"], name))
    for name in later:
        workstation.ssh(name, f"touch {MARK}")
        workstation.set_trial_deadline(name, 75)
    before = boot_ids(workstation)
    lay_over(workstation, BREAKS_MARKED_NODES)
    workstation.configure(version="1.34.3")
    with in_use(workstation, "the upgrade"):
        output = workstation.up(fails=True)
        second = re.search(r"(cp\d) did not reach v1\.34\.3\S+: the trial boot was rolled back; .*sshd", output)[1]
        expected = dict.fromkeys([*later, "w1"], "v1.33.4") | {first: "v1.34.3"}
        eventually(lambda: versions(workstation) == expected, "only the first has moved")
        assert {name for name, boot in boot_ids(workstation).items() if boot != before[name]} == {first, second}
        assert_whole(workstation, "cp1", "cp2", "cp3", "w1")

        for name in later:
            workstation.ssh(name, f"rm {MARK}")
            workstation.set_trial_deadline(name, 180)
        workstation.run("monok8s", "retry")
        workstation.up()
    assert set(versions(workstation).values()) == {"v1.34.3"}
    assert {member["version"][:3] for member in members(workstation).values()} == {"3.6"}
    assert "-upgrade-v1.33.4.db" in workstation.run("monok8s", "backup", "--list")
    assert_whole(workstation, "cp1", "cp2", "cp3", "w1")


def test_one_update_replaces_a_dead_control_plane(workstation):
    workstation.run("monok8s", "lab", "power-off", "cp2")
    with in_use(workstation, "replacing a control plane"):
        runbook.follow(workstation, "fleet.md", "Replace a dead control plane")
    assert_whole(workstation, "cp1", "cp3", "cp4", "w1")


def test_a_raised_generation_reinstalls_a_running_control_plane(workstation):
    again = {"role": "control-plane", "board": "lab", "generation": 2}
    assert "no control plane would hold" in refusal(workstation, devices=dict.fromkeys(("cp1", "cp3", "cp4"), again))
    workstation.ssh("cp3", "touch /var/old")
    with in_use(workstation, "reinstalling a control plane"):
        runbook.follow(workstation, "fleet.md", "Reinstall a device")
    assert workstation.ssh("cp3", "find /var -maxdepth 1 -name old") == ""
    assert_whole(workstation, "cp1", "cp3", "cp4", "w1")


def test_a_backup_and_blank_devices_bring_the_objects_and_the_worker_back(workstation):
    workstation.run("kubectl", "create", "secret", "generic", "kept", "--from-literal=word=precious")
    runbook.follow(workstation, "backups.md", "Fetch a backup")
    assert b"precious" not in (workstation.checkout / "cluster.backup").read_bytes()
    assert "add --replace" in workstation.logged("monok8s", "restore", "cluster.backup", fails=True)
    worker = workstation.device_status("w1")
    for name in ("cp1", "cp3", "cp4"):
        workstation.run("monok8s", "lab", "power-off", name)
        workstation.beside_disk(name, "rm", "/disk/disk.img")
        workstation.run("monok8s", "lab", "power-on", name)
    runbook.follow(workstation, "backups.md", "Rebuild from a backup")
    assert workstation.get("secret", "kept")["data"] == {"word": "cHJlY2lvdXM="}
    assert_whole(workstation, "cp1", "cp3", "cp4", "w1")
    after = workstation.device_status("w1")
    assert (after["install"], after["bootId"]) == (worker["install"], worker["bootId"])
    assert workstation.changes() == {}


def test_two_live_control_planes_leave(workstation):
    workstation.configure(devices={"cp1": None, "cp4": None})
    with in_use(workstation, "shrinking to one"):
        workstation.up()
    assert_whole(workstation, "cp3", "w1")
