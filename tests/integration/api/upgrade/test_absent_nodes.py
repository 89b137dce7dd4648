"""Nodes that are off, silent, or do not reboot."""

from datetime import timedelta

import pytest

from integration.api import manifests
from integration.api.client import UPGRADES
from integration.api.machine import SHUTDOWN
from integration.api.manifests import V33, V34
from monok8s.base.errors import Failure
from monok8s.upgrade.rules.journal import Stage
from monok8s.upgrade.rules.reporting import Task
from monok8s_pulumi.steps.follow import UNFINISHED


@pytest.mark.parametrize("way_round", ["skipWhileDown", "nodeSelector"])
def test_a_node_that_is_off_is_named_can_be_left_out_and_catches_up(cluster, way_round):
    cluster.start("cp1", "w1")
    cluster["w1"].switch_off()
    cluster.upgrade(timeouts={"silence": "1s"})
    with pytest.raises(Failure, match=r"waiting for w1, which is not Ready.*skipWhileDown"):
        cluster.follow()
    cluster.says("Stalled", "NodeDown", containing="w1")
    assert not cluster.touched()

    cluster.change(timeouts=None, **{way_round: ["w1"] if way_round == "skipWhileDown" else manifests.only("cp1")})
    followed = cluster.follow()
    assert followed.release == ""
    assert "left out: w1" in followed.notice
    assert cluster.boots() == {"cp1": [V34]}
    assert cluster["cp1"].host.addons_release == V33

    cluster["w1"].switch_on()
    if way_round == "nodeSelector":
        cluster.let_run()
        assert cluster.touched() == {"cp1"}
        cluster.change(nodeSelector=None)
    else:
        assert cluster.admin.get(f"{UPGRADES}/monok8s")["metadata"]["annotations"][UNFINISHED] == "1"
    cluster.says("Succeeded", "Complete")
    cluster.finish()
    assert cluster["cp1"].host.addons_release == V34


def test_stopped_agents_are_named(cluster):
    cluster.start("cp1", "w1")
    for machine in cluster.machines.values():
        machine.stop_agent()
    cluster.upgrade(timeouts={"silence": "1s"})
    with pytest.raises(Failure, match=r"(?s)the agent on cp1 has said nothing for 1s.*Not Ready on .*: cp1, w1"):
        cluster.follow()
    cluster.says("Stalled", "AgentSilent")
    assert not cluster.touched()


def test_a_reboot_that_never_happens_is_called_off(cluster, clock):
    cluster.start("cp1", "w1")
    machine = cluster["cp1"]
    machine.holds = lambda what: what == SHUTDOWN
    cluster.upgrade()
    cluster.reports("cp1", "Rebooting")
    clock.ahead = timedelta(minutes=16)
    with pytest.raises(Failure, match=r"(?s)cp1 did not reach .*told to reboot.*Not Ready on .*: cp1, w1"):
        cluster.follow()
    cluster.until(lambda: machine.host.journal.stage is Stage.FAILED and not cluster.cordoned())
    assert [task for task, _ in machine.tasks] == [Task.STAGE, Task.ARM, Task.DISARM]
    assert (cluster.touched(), cluster.boots()) == ({"cp1"}, {})
