"""Several controllers, several OSUpgrades, and none."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from integration.api import manifests, waiting
from integration.api.client import UPGRADES
from integration.api.cluster import WRITES
from integration.api.machine import END_PODS, POWER_ON
from integration.api.manifests import V32, V33, V34
from monok8s.base.errors import Failure
from monok8s.kube import lease
from monok8s.upgrade.rules.reporting import Task


def test_a_second_controller_only_watches_until_the_first_dies(cluster, monkeypatch, tmp_path):
    # No pause of a loaded machine may end the first one's lease.
    monkeypatch.setattr(lease, "DURATION", waiting.LIMIT)
    first = cluster.start("cp1", "w1")
    cluster.until(lambda: cluster.leader() == first.name)
    kubeconfig = tmp_path / "kubeconfig"
    kubeconfig.write_text(cluster.servers.kubeconfig(cluster.token(manifests.CONTROLLER, "cp1", "second")))
    command = [Path(sys.executable).with_name("ctl"), "controller", "--kubeconfig", kubeconfig]

    def of_second():
        return [(request.verb, request.resource) for request in cluster.requests() if request.pod == "second"]

    with subprocess.Popen(command, env=os.environ | {"POD_NAME": "second"}) as second:
        try:
            cluster["cp1"].holds = lambda what: what == POWER_ON
            cluster.upgrade()
            cluster.until(lambda: cluster["cp1"].pods_at_reboot)
            looks = len(of_second())
            cluster.until(lambda: len(of_second()) > max(looks, 1))
            assert set(of_second()) == {("get", "leases")}

            monkeypatch.setattr(lease, "DURATION", 1)
            cluster.let_run(first, turns=20)
            first.stop()
            cluster["cp1"].holds = lambda what: False
            cluster.finish()
            assert cluster.leader() == "second"
            assert any(verb in WRITES and resource == "nodes" for verb, resource in of_second())
        finally:
            second.terminate()
    assert second.returncode == 0


def test_a_later_upgrade_waits_and_then_takes_over_for_good(cluster):
    cluster.start("cp1", release=V32)
    cluster["cp1"].holds = lambda what: what == Task.STAGE
    cluster.upgrade(V33, "zulu")
    cluster.says("RollingOut", "Staging", "zulu")
    cluster.upgrade(V34)
    message = cluster.says("Pending", "Waiting")["message"]
    assert "earlier OSUpgrade zulu" in message
    assert "also selects cp1" in message
    cluster.let_run()
    assert cluster.progress("cp1")["spec"]["target"] == V33

    cluster["cp1"].holds = lambda what: False
    cluster.finish()
    cluster.says("Succeeded", "Superseded", "zulu", containing="monok8s has taken over cp1")
    with pytest.raises(Failure, match="monok8s has taken over cp1"):
        cluster.follow(V33, "zulu")
    cluster.let_run()
    assert cluster.boots() == {"cp1": [V33, V34]}
    assert (cluster.step("cp1"), cluster["cp1"].host.addons_release) == ("Idle", V34)


def test_upgrades_with_no_node_in_common_act_side_by_side(cluster):
    cluster.add("cp1", release=V34)
    cluster.start("w1", "w2")
    for name in ("w1", "w2"):
        cluster[name].holds = lambda what: what == POWER_ON
        cluster.upgrade(name=f"for-{name}", nodeSelector=manifests.only(name))
    cluster.until(lambda: cluster.cordoned() == {"w1", "w2"})
    for name in ("w1", "w2"):
        cluster[name].holds = lambda what: False
    for name in ("w1", "w2"):
        assert cluster.says("Succeeded", "Complete", f"for-{name}")["upgraded"] == "1/1"
        assert cluster.progress(name)["spec"]["sourceRef"]["name"] == f"for-{name}"
    assert cluster.boots() == {"w1": [V34], "w2": [V34]}


def test_an_upgrade_in_another_namespace_is_told_so_and_moves_nothing(cluster):
    cluster.start("cp1")
    cluster.says("Failed", "WrongNamespace", cluster.upgrade(namespace="default"), containing="only in monok8s-system")
    cluster.let_run()
    assert (cluster.progress("cp1"), cluster.touched()) == ({}, set())


@pytest.mark.parametrize(("held", "step", "boots"), [(END_PODS, "Drain", {}), (POWER_ON, "Boot", {"cp1": [V34]})])
def test_deleting_an_upgrade_during_a_hop_leaves_no_cordon(cluster, held, step, boots):
    cluster.start("cp1", "w1")
    cluster["cp1"].holds = lambda what: what == held
    cluster.run(manifests.pod("web", "cp1"))
    cluster.upgrade()
    cluster.until(lambda: cluster.step("cp1") == step and cluster.cordoned() == {"cp1"})
    cluster.admin.delete(f"{UPGRADES}/monok8s")
    cluster.let_run()
    cluster["cp1"].holds = lambda what: False
    cluster.until(lambda: cluster.step("cp1") == "Idle" and not cluster.cordoned())
    cluster.let_run()
    assert (cluster.boots(), cluster.touched(), cluster.cordoned()) == (boots, {"cp1"}, set())
