"""Three control planes through an upgrade, deaths, lost data, changes of the fleet and a restore."""

import json
import re

import pytest

from support import runbook
from support.lab import restores
from support.lab.client import in_use
from support.lab.cluster import boot_ids, cordoned
from support.lab.formed import VIRTUAL_IP
from support.lab.overlays import lay_over
from support.lab.workstation import eventually, is_ready

PLANES = ("cp1", "cp2", "cp3")
CONTROL_PLANE = {"role": "control-plane", "board": "lab"}
MARK = "/opt/monok8s/config/break-the-next-release"
# The gate needs sshd. All else serves, the new etcd too.
BREAKS_MARKED_NODES = {
    "usr/lib/monok8s/migrations/1.34/10-break": f"#!/bin/sh\n[ ! -e {MARK} ] || rc-service sshd stop\n"
}
LOSE_ETCD = "mv /var/lib/etcd/member /var/member && sync"
# An upgrade to 3631a2f left the manifest of a new cluster, with this member alone.
FORGET_MEMBERS = (
    r"sed -i -E '/--initial-cluster-state/d; s|(--initial-cluster=).*(cp3=[^,]*).*|\1\2|' "
    "/etc/kubernetes/manifests/etcd.yaml"
)


def members(workstation, asked="cp1"):
    """Nothing while it has no quorum."""
    answer = workstation.attempt("monok8s", "ssh", asked, "--", "ctl etcd members").stdout
    return {member["name"]: member for member in json.loads(answer or "[]")}


def holders(workstation, *planes):
    return [name for name in planes if f"{VIRTUAL_IP}/" in workstation.at_console(name, "ip -4 address")]


def assert_whole(workstation, *names):
    planes = sorted(name for name in names if name.startswith("cp"))

    def ready():
        nodes = workstation.nodes()
        return sorted(nodes) == sorted(names) and all(map(is_ready, nodes.values())) and not cordoned(workstation)

    def healthy(asked):
        return {name: m["healthy"] for name, m in members(workstation, asked).items()} == dict.fromkeys(planes, True)

    eventually(lambda: all(workstation.device_status(name).get("bootstrapped") for name in names), "all have booted")
    eventually(ready, f"exactly {names} are Ready")
    eventually(lambda: all(map(healthy, planes)), f"{planes} are one healthy etcd")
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


def assert_replaced(workstation, before):
    """cp3 is a new member of the same etcd, and the cluster then outlives the holder of its address."""
    assert_whole(workstation, *PLANES, "w1")
    assert [name for name, member in members(workstation).items() if member["id"] != before[name]["id"]] == ["cp3"]
    with in_use(workstation, "a power cut"):
        workstation.run("monok8s", "lab", "power-off", *holders(workstation, *PLANES))
    assert "kept" in restores.written(workstation)


def test_one_that_lost_etcd_replaces_its_member_and_any_one_may_die(ha_cluster):
    restores.write(ha_cluster, "kept")
    before = eventually(lambda: members(ha_cluster), "etcd answers")
    ha_cluster.ssh("cp3", f"rc-service kubelet stop && {FORGET_MEMBERS} && {LOSE_ETCD}")
    restores.power_cycle(ha_cluster, "cp3")
    assert_replaced(ha_cluster, before)


@pytest.mark.full
def test_an_upgrade_that_fails_on_the_second_is_retried_and_then_one_loses_etcd_in_a_power_cut(ha_cluster):
    workstation = ha_cluster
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
        assert_whole(workstation, *PLANES, "w1")

        for name in later:
            workstation.ssh(name, f"rm {MARK}")
            workstation.set_trial_deadline(name, 180)
        workstation.run("monok8s", "retry")
        workstation.up()
    assert set(versions(workstation).values()) == {"v1.34.3"}
    assert {member["version"][:3] for member in members(workstation).values()} == {"3.6"}
    assert len(restores.snapshots(workstation, "upgrade")) >= len(PLANES)

    restores.write(workstation, "kept")
    workstation.ssh("cp3", LOSE_ETCD)
    restores.power_cycle(workstation, *reversed(PLANES))
    assert_replaced(workstation, found)


@pytest.mark.full
def test_with_one_dead_nothing_risks_the_quorum_and_one_update_replaces_it(ha_cluster):
    ha_cluster.run("monok8s", "lab", "power-off", "cp2")
    with in_use(ha_cluster, "replacing a control plane"):
        assert "no upgrade starts while the control plane cp2 is down" in refusal(ha_cluster, version="1.34.3")
        assert "without cp1 etcd would have no quorum" in refusal(ha_cluster, devices={"cp1": None})
        assert "would lose its quorum" in ha_cluster.logged("monok8s", "reboot", "cp1", fails=True)
        runbook.follow(ha_cluster, "how-to/change-the-fleet.md", "Replace a dead control plane")
    assert_whole(ha_cluster, "cp1", "cp3", "cp4", "w1")


@pytest.mark.full
def test_a_running_control_plane_is_reinstalled_and_the_two_others_leave(ha_cluster):
    again = dict.fromkeys(PLANES, CONTROL_PLANE | {"generation": 2})
    assert "no control plane would hold" in refusal(ha_cluster, devices=again)
    ha_cluster.ssh("cp3", "touch /var/old")
    with in_use(ha_cluster, "reinstalling a control plane"):
        runbook.follow(ha_cluster, "how-to/change-the-fleet.md", "Reinstall a device")
    assert ha_cluster.ssh("cp3", "find /var -maxdepth 1 -name old") == ""
    assert_whole(ha_cluster, *PLANES, "w1")
    ha_cluster.configure(devices={"cp1": None, "cp2": None})
    with in_use(ha_cluster, "shrinking to one"):
        ha_cluster.up()
    assert_whole(ha_cluster, "cp3", "w1")


@pytest.mark.full
def test_the_survivor_of_a_lost_quorum_keeps_every_write_and_the_cluster_grows_to_three_again(ha_cluster):
    restores.write(ha_cluster, "written-last")
    for name in ("cp2", "cp3"):
        ha_cluster.run("monok8s", "lab", "power-off", name)
    eventually(lambda: not ha_cluster.nodes(), "the API is unavailable")
    assert "--survivor" in ha_cluster.logged("monok8s", "backup", fails=True)
    runbook.follow(ha_cluster, "how-to/back-up-and-restore.md", "When etcd has lost its quorum")
    assert_whole(ha_cluster, "cp1", "w1")
    assert restores.written(ha_cluster) == {"written-last"}

    ha_cluster.configure(devices={"cp2": CONTROL_PLANE})
    assert "two control planes are less safe" in ha_cluster.preview()
    with in_use(ha_cluster, "growing to three"):
        assert "less safe" not in runbook.follow(ha_cluster, "how-to/run-three-control-planes.md", "Grow to three")
    assert_whole(ha_cluster, *PLANES, "w1")
    assert ha_cluster.changes() == {}


@pytest.mark.full
def test_a_backup_and_blank_devices_bring_encrypted_secrets_and_the_worker_back(ha_cluster):
    restores.encrypt_a_secret(ha_cluster, *PLANES)
    runbook.follow(ha_cluster, "how-to/back-up-and-restore.md", "Fetch a backup")
    assert b"PRIVATE KEY" not in (ha_cluster.checkout / "cluster.backup").read_bytes()
    worker = ha_cluster.device_status("w1")
    for name in PLANES:
        ha_cluster.run("monok8s", "lab", "power-off", name)
        ha_cluster.beside_disk(name, "rm", "/disk/disk.img")
        ha_cluster.run("monok8s", "lab", "power-on", name)
    eventually(lambda: ha_cluster.attempt("monok8s", "status").stdout.count("in the installer") >= 3, "all are blank")
    runbook.follow(ha_cluster, "how-to/back-up-and-restore.md", "Rebuild from a backup")
    assert_whole(ha_cluster, *PLANES, "w1")
    assert restores.secret_word(ha_cluster) == b"precious"
    assert [name for name in PLANES if restores.encrypts(ha_cluster, name)] == list(PLANES)
    after = ha_cluster.device_status("w1")
    assert (after["install"], after["bootId"]) == (worker["install"], worker["bootId"])
    assert ha_cluster.changes() == {}
