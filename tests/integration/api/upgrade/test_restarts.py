"""Agent and controller may die at any time."""

import pytest

from integration.api.client import UPGRADES
from integration.api.machine import POWER_ON
from integration.api.manifests import V34
from monok8s.model.nodes import is_ready
from monok8s.model.resources import UPGRADE_STEPS, Step


@pytest.mark.parametrize("step", [*UPGRADE_STEPS, Step.ADDONS])
@pytest.mark.parametrize("victim", ["agent", "controller"])
def test_the_rollout_finishes_after_a_kill(cluster, victim, step):
    cluster.add("cp1", "w1")
    cluster.admin.patch(cluster["w1"].path, {"spec": {"unschedulable": True}})
    machine, killed = cluster["cp1"], False

    def at_the_step(*_):
        return not killed and cluster.step("cp1") == step

    # Neither the controller nor the host can get past the step before the kill.
    machine.holds = at_the_step
    controller = cluster.start_controller(frozen=at_the_step)
    cluster.upgrade()
    cluster.until(at_the_step)
    cluster.let_run(machine.loop)
    assert cluster.step("cp1") == step

    if victim == "agent":
        machine.stop_agent()
        killed = True
        machine.start_agent()
    else:
        controller.stop()
        killed = True
        cluster.start_controller()

    cluster.finish()
    assert cluster.boots() == {"cp1": [V34], "w1": [V34]}
    assert machine.cordoned_at_reboot == [True]
    assert machine.host.addons_release == V34
    assert cluster.cordoned() == {"w1"}
    assert cluster.admin.get(cluster["w1"].path)["spec"]["unschedulable"]


def test_the_rollout_outlasts_the_api_server_of_a_lone_control_plane(cluster):
    cluster.add("cp1")
    machine = cluster["cp1"]
    machine.holds = lambda what: what == POWER_ON
    controller = cluster.start_controller()
    cluster.upgrade()
    cluster.says("RollingOut", "Booting")
    cluster.until(lambda: not is_ready(cluster.admin.get(machine.path)))
    # Others see that write before the machine has its answer, which the kill would cut off.
    cluster.let_run(machine.loop)

    # A server that has just started refuses until it has read the roles.
    cluster.expects_refusals = True
    cluster.servers.stop("kube-apiserver")
    try:
        cluster.until(lambda: controller.failures)
    finally:
        cluster.servers.start_api_server()
    cluster.until(lambda: cluster.admin.http.get(UPGRADES).is_success)
    machine.holds = lambda what: False
    cluster.finish()
    assert machine.boots == [V34]
    assert not cluster.cordoned()
