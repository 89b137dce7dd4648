"""Clusters on the minors that are compiled from Go modules."""

import json
import re

import pytest

from support.lab import restores
from support.lab.client import in_use
from support.lab.cluster import etcd_version, eventually_runs, writing
from support.lab.overlays import NO_SSHD, lay_over
from support.lab.workload import start_service
from support.lab.workstation import ROOT, alarms, lab
from support.recorded import released_source

# With empty caches, each minor is compiled first.
pytestmark = [pytest.mark.full, pytest.mark.timeout(7200)]
OLDER, NEWEST = "1.36.8", "1.37.3"
# The bytes of the root's file system, and of its files.
SIZES = "df -B1 --output=size,target / | tail -1; du -xsb /"


@pytest.fixture
def station(tmp_path_factory):
    yield from lab(tmp_path_factory, "compiled", OLDER)


def test_a_new_cluster_takes_back_a_trial_in_which_etcd_3_7_has_served_and_then_upgrades_and_restores(station):
    assert alarms(station.make("up")) == []
    eventually_runs(station, f"v{OLDER}", cp1="A", w1="A")
    locked = json.loads((station.checkout / "monok8s.lock.json").read_text())["upstream"][f"v{OLDER}/go"]
    assert {f"k8s.io/kubernetes@v{OLDER}", f"k8s.io/api@v0{OLDER[1:]}"} <= locked.keys()
    running = "for name in kube-apiserver kube-scheduler kube-proxy; do stat -L -c%i /proc/$(pgrep -x $name)/exe; done"
    assert len(set(station.ssh("cp1", running).split())) == 1
    stored, listed = map(int, station.ssh("cp1", SIZES).split()[::2])
    assert stored < listed - int(station.ssh("cp1", "stat -c%s /usr/local/bin/kubernetes"))
    assert json.loads(station.run("kubectl", "version", "--output=json"))["clientVersion"]["minor"] == "36"
    start_service(station)

    station.set_trial_deadline("cp1", 90)
    lay_over(station, NO_SSHD)
    station.configure(version=NEWEST)
    with writing(station) as acknowledged:
        assert "the trial boot was rolled back" in station.up(fails=True)
    assert f"v{NEWEST}" in acknowledged.values()
    eventually_runs(station, f"v{OLDER}", cp1="A", w1="A")
    assert etcd_version(station) == "3.7"

    station.set_trial_deadline("cp1", 180)
    station.configure(image={"overlay": None})
    with writing(station):
        assert alarms(station.up()) == []
    eventually_runs(station, f"v{NEWEST}", cp1="B", w1="B")

    restores.write(station, "before")
    station.run("monok8s", "backup", "cluster.backup")
    restores.write(station, "after")
    station.logged("monok8s", "restore", "cluster.backup", "--replace")
    eventually_runs(station, f"v{NEWEST}", cp1="B", w1="B")
    assert restores.written(station) & {"before", "after"} == {"before"}
    station.run("kubectl", "delete", "pod", "server", "client", "--ignore-not-found")
    start_service(station)


def test_a_cluster_of_3631a2f_reaches_the_newest_minor_in_one_up(station, tmp_path):
    station.check_out(released_source("3631a2f", tmp_path))
    station.configure(version="1.33.4")
    station.make("up")
    station.check_out(ROOT)
    station.make("setup")
    station.activate()
    station.configure(version=NEWEST)
    assert re.findall(r"\d\. cp1: \S+ to v(1\.\d+)", station.preview())[:4] == ["1.34", "1.35", "1.36", "1.37"]
    with writing(station) as acknowledged:
        station.up()
    assert {"v1.33.4", f"v{NEWEST}"} <= set(acknowledged.values())
    eventually_runs(station, f"v{NEWEST}", cp1="A", w1="A")
    assert etcd_version(station) == "3.7"
    start_service(station)


def test_three_control_planes_move_to_etcd_3_7_and_lose_no_write(station):
    planes = {f"cp{n}": {"role": "control-plane", "board": "lab", "address": f"10.213.78.1{n}/24"} for n in (1, 2, 3)}
    station.configure(cluster={"virtualIP": "10.213.78.100"}, devices=planes | {"w1": None})
    station.make("up")
    station.configure(version=NEWEST)
    with in_use(station, "the upgrade"):
        station.up()
    eventually_runs(station, f"v{NEWEST}", cp1="B", cp2="B", cp3="B")
    members = json.loads(station.ssh("cp1", "ctl etcd members"))
    assert [(member["version"][:3], member["healthy"]) for member in members] == [("3.7", True)] * 3
