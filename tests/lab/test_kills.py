"""One upgrade, to a new minor of etcd, in which something dies before every step. The tests run in this order."""

from contextlib import ExitStack

import pytest

from monok8s.host import arming, bootstrap, paths, staging
from support.cluster import cordoned, eventually_runs, progress, writing
from support.workstation import eventually, lab

pytestmark = pytest.mark.full
STEPS = [*staging.STEPS, *arming.STEPS, *bootstrap.STEPS]
OURS = "--namespace=monok8s-system"


@pytest.fixture(scope="module")
def workstation(tmp_path_factory):
    yield from lab(tmp_path_factory, "kills", "1.33.4")


def pause_at(workstation, device, step):
    assert workstation.at_console(device, f"echo {step} > {paths.PAUSE_AT} && echo set") == "set"


def pause_after(workstation, device, step):
    for following in STEPS[STEPS.index(step) + 1 :][:1]:
        pause_at(workstation, device, following)


def go_on(workstation, device):
    workstation.at_console(device, f"rm {paths.PAUSED}")


def frozen(workstation, device, pattern):
    """Stops the processes where they are, and returns their ids."""
    return workstation.at_console(device, f"ids=$(pgrep -f '{pattern}'); kill -STOP $ids; echo $ids")


def reach(workstation, device, step):
    """Waits until the hop is paused there, and returns why it fell back on the way, if it did."""
    halts = []

    def paused():
        found = workstation.at_console(device, f"cat {paths.SLOT} {paths.PAUSED}").split()
        if found == ["B" if step in bootstrap.STEPS else "A", step]:
            return True
        if found[1:] == [step]:
            # The old slot's boot has the same steps.
            pause_at(workstation, device, step)
            go_on(workstation, device)
        spec = progress(workstation, device).get("spec", {})
        if spec.get("step") == "Halt" and spec["retryNonce"] == spec["attemptNonce"]:
            eventually(lambda: device not in cordoned(workstation) or device == "w1", f"{device} is uncordoned")
            halts.append(spec["haltReason"])
            workstation.run("monok8s", "retry", device)
        return False

    eventually(paused, f"{device} is about to {step}", 600, interval=1.5)
    return halts


def test_the_rollout_goes_on_after_pulumi_is_killed(workstation):
    assert len(set(STEPS)) == len(STEPS)
    workstation.make("up")
    workstation.run("kubectl", "cordon", "w1")
    pause_at(workstation, "cp1", STEPS[0])
    pause_at(workstation, "w1", "gate")
    workstation.set_trial_deadline("w1", 45)
    workstation.configure(version="1.34.3")
    workstation.kill_up_at("cp1: Staging")


@pytest.fixture(scope="module")
def client(workstation):
    with ExitStack() as stack:
        stack.enter_context(writing(workstation))
        yield stack


@pytest.mark.parametrize("step", STEPS)
def test_a_control_plane_that_loses_power_resumes_or_falls_back(workstation, client, step):
    halts = reach(workstation, "cp1", step)
    # A cut ends the hop if it finds the journal open and neither a trial mark nor a commit.
    fatal = ["mark-trial", *STEPS[STEPS.index("reboot") + 1 : STEPS.index("commit") + 1]]
    last_cut = STEPS[: STEPS.index(step)][-1:]
    assert ["rolled back" in halt for halt in halts] == [True for cut in last_cut if cut in fatal]
    pause_after(workstation, "cp1", step)
    workstation.run("monok8s", "lab", "power-off", "cp1")
    workstation.run("monok8s", "lab", "power-on", "cp1")


def test_those_cuts_lost_no_write(workstation, client):
    client.close()


def test_a_worker_rolls_back_with_the_api_and_the_controller_down(workstation):
    reach(workstation, "w1", "gate")
    workstation.run("monok8s", "lab", "power-off", "cp1")
    pause_at(workstation, "w1", STEPS[0])
    go_on(workstation, "w1")
    eventually(
        lambda: (workstation.device_status("w1").get("hop") or {}).get("stage") == "failed", "w1 has fallen back"
    )
    status = workstation.device_status("w1")
    assert status["slot"] == "A"
    assert "the cluster's API does not answer" in status["hop"]["detail"]
    workstation.set_trial_deadline("w1", 300)
    workstation.run("monok8s", "lab", "power-on", "cp1")


@pytest.mark.parametrize("step", STEPS)
def test_the_hop_goes_on_when_agent_and_controller_are_killed(workstation, step):
    assert len(reach(workstation, "w1", step)) == (step == STEPS[0])
    pause_after(workstation, "w1", step)
    # The pods go first, or the kubelet would restart an agent that takes the next pause and then dies with its pod.
    controller = frozen(workstation, "cp1", "ctl [c]ontroller")
    worker = frozen(workstation, "w1", "ctl ([a]gent|[c]ontroller|[h]op)")
    workstation.run("kubectl", "delete", "pods", OURS, "--all", "--force")
    workstation.at_console("cp1", f"kill -KILL {controller}")
    workstation.at_console("w1", f"rm {paths.PAUSED}; kill -KILL {worker}")
    if step == "reboot":
        workstation.run("kubectl", "scale", OURS, "deployment/monok8s-controller", "--replicas=0")


def test_the_worker_has_committed_with_no_controller_and_the_rollout_then_ends(workstation):
    eventually(lambda: workstation.device_status("w1")["hop"]["stage"] == "finished", "w1 has finished")
    workstation.run("kubectl", "scale", OURS, "deployment/monok8s-controller", "--replicas=1")
    workstation.make("up")
    assert cordoned(workstation) == ["w1"], "the operator's cordon stays, and no other"
    workstation.run("kubectl", "uncordon", "w1")
    eventually_runs(workstation, "v1.34.3", cp1="B", w1="B")
