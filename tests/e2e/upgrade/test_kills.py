"""Upgrades to a new minor of etcd, in which something dies before every step."""

import pytest

from monok8s.base import paths
from monok8s.init import bootstrap
from monok8s.upgrade.host import arm as arming
from monok8s.upgrade.host import stage as staging
from support.lab.cluster import cordoned, eventually_runs, progress, writing
from support.lab.workstation import eventually

pytestmark = pytest.mark.full
STEPS = [*staging.STEPS, *arming.STEPS, *bootstrap.STEPS]
OURS = "--namespace=monok8s-system"


def pause_at(cluster, device, step):
    assert cluster.at_console(device, f"echo {step} > {paths.PAUSE_AT} && echo set") == "set"


def pause_after(cluster, device, step):
    for following in STEPS[STEPS.index(step) + 1 :][:1]:
        pause_at(cluster, device, following)


def go_on(cluster, device):
    cluster.at_console(device, f"rm {paths.PAUSED}")


def frozen(cluster, device, pattern):
    """Stops the processes where they are, and returns their ids."""
    return cluster.at_console(device, f"ids=$(pgrep -f '{pattern}'); kill -STOP $ids; echo $ids")


def reach(cluster, device, step):
    """Waits until the hop is paused there, and returns why it fell back on the way, if it did."""
    halts = []

    def paused():
        found = cluster.at_console(device, f"cat {paths.SLOT} {paths.PAUSED}").split()
        if found == ["B" if step in bootstrap.STEPS else "A", step]:
            return True
        if found[1:] == [step]:
            # The old slot's boot has the same steps.
            pause_at(cluster, device, step)
            go_on(cluster, device)
        spec = progress(cluster, device).get("spec", {})
        if spec.get("step") == "Halt" and spec["retryNonce"] == spec["attemptNonce"]:
            eventually(lambda: device not in cordoned(cluster) or device == "w1", f"{device} is uncordoned")
            halts.append(spec["haltReason"])
            cluster.run("monok8s", "retry", device)
        return False

    eventually(paused, f"{device} is about to {step}", 600, interval=1.5)
    return halts


def begin_upgrade(cluster, device, step):
    """The rollout goes on although `pulumi up` is killed."""
    assert len(set(STEPS)) == len(STEPS)
    cluster.run("kubectl", "cordon", "w1")
    pause_at(cluster, device, step)
    cluster.configure(version="1.34.3")
    cluster.kill_up_at("cp1: Staging")


def finish_upgrade(cluster):
    cluster.make("up")
    assert cordoned(cluster) == ["w1"], "the operator's cordon stays, and no other"
    cluster.run("kubectl", "uncordon", "w1")
    eventually_runs(cluster, "v1.34.3", cp1="B", w1="B")


def test_a_control_plane_that_loses_power_before_each_step_resumes_or_falls_back_and_loses_no_write(cluster):
    # A cut ends the hop if it finds the journal open and neither a trial mark nor a commit.
    fatal = ["mark-trial", *STEPS[STEPS.index("reboot") + 1 : STEPS.index("commit") + 1]]
    begin_upgrade(cluster, "cp1", STEPS[0])
    with writing(cluster):
        for last_cut, step in zip([None, *STEPS], STEPS, strict=False):
            halts = reach(cluster, "cp1", step)
            assert ["rolled back" in halt for halt in halts] == [True] * (last_cut in fatal), step
            pause_after(cluster, "cp1", step)
            cluster.run("monok8s", "lab", "power-off", "cp1")
            cluster.run("monok8s", "lab", "power-on", "cp1")
    finish_upgrade(cluster)


def test_a_worker_rolls_back_with_the_api_and_the_controller_down(cluster):
    cluster.set_trial_deadline("w1", 45)
    begin_upgrade(cluster, "w1", "gate")
    reach(cluster, "w1", "gate")
    cluster.run("monok8s", "lab", "power-off", "cp1")
    go_on(cluster, "w1")
    eventually(lambda: (cluster.device_status("w1").get("hop") or {}).get("stage") == "failed", "w1 has fallen back")
    status = cluster.device_status("w1")
    assert status["slot"] == "A"
    assert "the cluster's API does not answer" in status["hop"]["detail"]
    pause_at(cluster, "w1", "gate")
    cluster.set_trial_deadline("w1", 300)
    cluster.run("monok8s", "lab", "power-on", "cp1")
    assert len(reach(cluster, "w1", "gate")) == 1
    go_on(cluster, "w1")
    finish_upgrade(cluster)


def test_an_upgrade_goes_on_when_agent_and_controller_are_killed_before_each_step(cluster):
    cluster.set_trial_deadline("w1", 300)
    begin_upgrade(cluster, "w1", STEPS[0])
    for step in STEPS:
        assert reach(cluster, "w1", step) == [], step
        pause_after(cluster, "w1", step)
        # The pods go first, or the kubelet would restart an agent that takes the next pause and dies with its pod.
        controller = frozen(cluster, "cp1", "ctl [c]ontroller")
        worker = frozen(cluster, "w1", "ctl ([a]gent|[c]ontroller|[h]op)")
        cluster.run("kubectl", "delete", "pods", OURS, "--all", "--force")
        cluster.at_console("cp1", f"kill -KILL {controller}")
        cluster.at_console("w1", f"rm {paths.PAUSED}; kill -KILL {worker}")
        if step == "reboot":
            cluster.run("kubectl", "scale", OURS, "deployment/monok8s-controller", "--replicas=0")
    eventually(lambda: cluster.device_status("w1")["hop"]["stage"] == "finished", "w1 has committed with no controller")
    cluster.run("kubectl", "scale", OURS, "deployment/monok8s-controller", "--replicas=1")
    finish_upgrade(cluster)
