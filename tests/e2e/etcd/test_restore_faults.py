"""Lost data, restores that fail or are cut short, and restores that move a cluster."""

import os
import re
import signal
from pathlib import Path

import pytest

from monok8s.base import paths
from support import runbook
from support.lab import formed, restores
from support.lab.cluster import eventually_runs
from support.lab.workstation import ROOT, eventually, lab
from support.recorded import released_source

pytestmark = pytest.mark.full
VERSION = f"v{formed.VERSION}"
RESTORE = ("monok8s", "restore", "cluster.backup", "--replace")
# What a restore prints at each of its steps, and within the longer ones.
STEPS = (
    "unpacking the snapshot",
    "stopping its control plane",
    "what it held is kept",
    "erasing its cluster",
    "(cluster)",
    "applying monok8s's own objects",
    "joining the other devices",
)


def test_a_lone_control_plane_that_lost_etcd_stops_and_says_how_to_restore(lone_cluster):
    workstation = lone_cluster
    eventually(lambda: restores.snapshots(workstation, "scheduled"), "the first snapshot is taken")
    restores.write(workstation, "kept")
    # In place of the day that the node would wait.
    workstation.ssh("cp1", f"rm {paths.BACKUPS}/*.db && touch {paths.BOOTSTRAPPED}")
    stored = eventually(lambda: restores.snapshots(workstation, "scheduled"), "the next one is taken")
    workstation.ssh("cp1", f"mv {paths.ETCD}/member /var/member && sync")
    restores.power_cycle(workstation, "cp1")

    advice = eventually(lambda: workstation.device_status("cp1").get("lastFailure"), "the boot stops")
    assert f"--from {stored[0]}" in advice and not workstation.at_console("cp1", "pgrep -x etcd")
    assert stored[0] in workstation.up(fails=True)
    assert "an empty etcd is not started" in workstation.attempt("monok8s", "status", "--json").stdout
    workstation.logged("monok8s", "backup", "empty.backup", fails=True)
    assert not (workstation.checkout / "empty.backup").exists()
    assert restores.snapshots(workstation, "scheduled") == stored

    for command in re.findall(r"`(monok8s .*?)`", advice):
        workstation.logged(*command.split())
    eventually_runs(workstation, VERSION, cp1="A")
    assert (restores.written(workstation), workstation.changes()) == ({"kept"}, {})


def interrupt_at(workstation, text):
    with workstation.start(*RESTORE, start_new_session=True) as restore:
        printed = []
        for line in restore.stdout:
            printed.append(line)
            if text in line:
                os.killpg(restore.pid, signal.SIGKILL)
                return
    raise AssertionError(f"the restore ended before {text!r}:\n{''.join(printed)}")


def test_a_restore_that_is_cut_short_at_each_step_and_run_again_keeps_the_original_and_a_later_taint(cluster):
    restores.write(cluster, "backed-up")
    cluster.run("monok8s", "backup", "cluster.backup")
    cluster.configure(devices={"w1": {"role": "worker", "board": "lab", "taints": ["later=1:PreferNoSchedule"]}})
    cluster.up()
    restores.write(cluster, "written-last")
    copies = f"{paths.ETCD}/member/snap/db {paths.BACKUPS}/*-restore-*.db"
    for step in STEPS:
        interrupt_at(cluster, step)
        assert cluster.at_console("cp1", f"grep -ls /registry/configmaps/default/written-last {copies}"), step
    cluster.logged(*RESTORE)
    eventually_runs(cluster, VERSION, cp1="A", w1="A")
    assert restores.written(cluster) == {"backed-up"}
    assert "later" in [taint["key"] for taint in cluster.nodes()["w1"]["spec"]["taints"]]

    revision = restores.write(cluster, "restored")
    cluster.run("monok8s", "backup", "original.backup", "--from", restores.snapshots(cluster, "restore")[0])
    cluster.logged("monok8s", "restore", "original.backup", "--replace")
    assert restores.written(cluster) == {"backed-up", "written-last"}
    assert restores.write(cluster, "restored") > revision


def test_a_damaged_snapshot_or_a_failed_copy_erases_nothing_and_a_full_disk_still_gives_a_backup(lone_cluster):
    workstation = lone_cluster
    workstation.run("monok8s", "backup", "cluster.backup")
    restores.write(workstation, "kept")
    restores.plain_copy(workstation)
    snapshot = bytearray((workstation.checkout / "snapshot.db").read_bytes())
    snapshot[-40] ^= 1
    (workstation.checkout / "snapshot.db").write_bytes(snapshot)
    damaged = ("monok8s", "restore", "--snapshot=snapshot.db", "--pki=pki", "--replace")
    assert "Nothing was changed" in workstation.logged(*damaged, fails=True)

    workstation.ssh("cp1", f"mkdir -p {paths.BACKUPS} && mount -t tmpfs -o ro tmpfs {paths.BACKUPS}")
    assert "could not copy etcd on cp1, so nothing was erased" in workstation.logged(*RESTORE, fails=True)
    workstation.ssh("cp1", f"umount {paths.BACKUPS}")
    eventually_runs(workstation, VERSION, cp1="A")
    assert restores.written(workstation) == {"kept"}

    free = int(workstation.ssh("cp1", "df --output=avail -B1 /var | tail -1"))
    workstation.ssh("cp1", f"fallocate -l {free - (32 << 20)} /var/filler")
    assert "MiB of etcd from cp1" in workstation.logged("monok8s", "backup", "full.backup")


def test_a_stack_takes_over_another_cluster_from_its_snapshot_and_pki(tmp_path_factory, tmp_path):
    with formed.started(formed.LONE, tmp_path_factory) as other:
        kinds = "deployments,daemonsets,crds,clusterroles,clusterrolebindings,validatingadmissionpolicybindings"
        other.run("kubectl", "delete", kinds, "--all-namespaces", "--selector=app.kubernetes.io/part-of=monok8s")
        other.run("kubectl", "label", "node", "cp1", "monok8s.io/stack-")
        restores.write(other, "theirs")
        restores.plain_copy(other, tmp_path)
    with formed.started(formed.PAIR, tmp_path_factory) as cluster:
        for name in ("snapshot.db", "pki"):
            (cluster.checkout / name).symlink_to(tmp_path / name)
        runbook.follow(cluster, "how-to/back-up-and-restore.md", "Take over another kubeadm cluster")
        eventually_runs(cluster, VERSION, cp1="A", w1="A")
        assert (restores.written(cluster), cluster.changes()) == ({"theirs"}, {})


def test_a_backup_moves_the_cluster_to_a_virtual_ip(cluster):
    restores.write(cluster, "kept")
    runbook.follow(cluster, "how-to/back-up-and-restore.md", "Fetch a backup")
    address = formed.PAIR.subnet.rpartition(".")[0] + ".100"
    cluster.configure(cluster={"virtualIP": address})
    assert f"the control planes hold {address}" in cluster.logged("pulumi", "preview")
    for name in ("cp1", "w1"):
        cluster.run("pulumi", "config", "set", "--path", f"devices.{name}.generation", "2")
        cluster.run("monok8s", "lab", "power-on", name, "--installer")
    cluster.up(fails=True)
    runbook.follow(cluster, "how-to/back-up-and-restore.md", "Rebuild from a backup")
    assert f"{address}:6443" in Path(cluster.environment["KUBECONFIG"]).read_text()
    eventually_runs(cluster, VERSION, cp1="A", w1="A")
    assert restores.written(cluster) == {"kept"}


@pytest.fixture
def new_lab(tmp_path_factory):
    yield from lab(tmp_path_factory, "old-restore", formed.VERSION)


def test_a_node_that_still_runs_3631a2f_is_backed_up_and_restored(new_lab, tmp_path):
    workstation = new_lab
    workstation.check_out(released_source("3631a2f", tmp_path))
    workstation.configure(devices={"w1": None})
    workstation.make("up")
    workstation.check_out(ROOT)
    workstation.make("setup")
    workstation.activate()
    restores.write(workstation, "before")
    workstation.run("monok8s", "backup", "cluster.backup")
    restores.write(workstation, "after")
    workstation.logged(*RESTORE)
    assert restores.written(workstation) == {"before"}

    revision = restores.write(workstation, "restored")
    (original,) = workstation.checkout.glob("*-cp1-before-restore-*.backup")
    workstation.logged("monok8s", "restore", original.name, "--replace")
    assert restores.written(workstation) == {"before", "after"}
    assert restores.write(workstation, "restored") > revision
