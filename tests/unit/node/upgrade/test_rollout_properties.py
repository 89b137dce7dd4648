"""Random clusters, policies and mishaps. The simulator checks its invariants at every write and every tick."""

import random
from datetime import timedelta

import pytest

from monok8s.model.policy import Requirement, Selector, Timeouts
from monok8s.model.resources import Step
from monok8s.upgrade.rules.journal import Stage
from monok8s.upgrade.rules.state import Finding, NoCatalog
from unit.node.simulator import COMPLETE, RELEASES, V34, Cluster, catalog

pytestmark = pytest.mark.slow


def random_policy(noise, names):
    workers = [name for name in names if not name.startswith("cp")]
    left_out = Requirement(key="name", operator="NotIn", values=tuple(noise.sample(names, noise.choice([0, 0, 0, 1]))))
    return {
        "max_unavailable": noise.randint(1, 3),
        "node_selector": Selector(match_expressions=(left_out,)),
        "skip_while_down": tuple(noise.sample(workers, noise.randint(0, len(workers)))),
    }


def random_cluster(seed):
    noise = random.Random(seed)
    planes = [f"cp{number}" for number in range(noise.choice([1, 1, 3]))]
    names = planes + [f"w{number}" for number in range(noise.randint(2, 5))]
    timeouts = Timeouts(drain="1m", reboot="3m", silence="1m")
    cluster = Cluster(noise.choice(RELEASES[:-1]), names, seed, timeouts=timeouts, **random_policy(noise, names))
    cluster[noise.choice(planes)].leads = True
    return cluster


def mend(cluster):
    for device in cluster.devices.values():
        device.powered, device.agent_runs, device.fault, device.pods = True, True, "", []
    cluster.catalog, cluster.findings, cluster.deleted = catalog(*RELEASES), (), False
    cluster.change(paused=False)
    for name in cluster.at(Step.HALT):
        cluster.retry(name)


def mishap(cluster):
    noise, names = cluster.noise, list(cluster.devices)
    # Half of them hit a node that is moving, where they matter most.
    moving = [name for name, progress in cluster.progress.items() if progress.in_flight]
    device = cluster[noise.choice(moving if moving and noise.random() < 0.5 else names)]
    match noise.randrange(18):
        case 0 | 1:
            device.switch_off()
        case 2 | 3:
            device.fault = noise.choice(["stage", "reboot", "gate", "slot", "hang", "depot"])
        case 4 if cluster.step(device.name) != Step.BOOT:
            device.pods = ["pod shop/db"]
        case 5:
            device.agent_runs = False
        case 6:
            cluster.findings = (Finding("the shop is closed", "1m"),)
        case 7:
            cluster.change(paused=True)
        case 8:
            cluster.change(desired_version=noise.choice(RELEASES[-3:]))
        case 9:
            cluster.change(**random_policy(noise, names))
        case 10:
            cluster.deleted = True
        case 11:
            cluster.restart_controller()
        case 12:
            cluster.catalog = NoCatalog(cause="the depot is away", may_return=True)
        case 13:
            cluster.now += timedelta(minutes=4)
        case _:
            mend(cluster)


def weather(cluster):
    for _ in range(300):
        if cluster.noise.random() < 0.1:
            mishap(cluster)
        cluster.tick()


def assert_nothing_left_behind(cluster):
    assert cluster.cordoned == []
    assert {device.stage for device in cluster.devices.values()} <= {None, Stage.FINISHED, Stage.FAILED}


@pytest.mark.parametrize("seed", range(60))
def test_whatever_happened_it_converges_once_mended(seed):
    cluster = random_cluster(seed)
    weather(cluster)
    cluster.change(desired_version=V34, node_selector=Selector())
    # A failure from before the mending may still be on its way to the controller.
    for _ in range(6):
        mend(cluster)
        cluster.run(10)
    cluster.run_until(lambda: (cluster.decision.phase, cluster.decision.reason) == COMPLETE, ticks=1000)
    assert {(device.release, device.addons or V34) for device in cluster.devices.values()} == {(V34, V34)}
    assert cluster.at(Step.IDLE) == list(cluster.devices)
    assert_nothing_left_behind(cluster)


@pytest.mark.parametrize("seed", range(1000, 1030))
def test_deleting_the_upgrade_at_any_time_leaves_no_cordon_and_no_armed_trial(seed):
    cluster = random_cluster(seed)
    weather(cluster)
    cluster.deleted = True
    for device in cluster.devices.values():
        device.powered = device.agent_runs = True
        device.fault = "" if device.fault == "hang" else device.fault
    cluster.now += timedelta(minutes=15)
    for _ in range(2):
        cluster.run(30)
        cluster.now += timedelta(minutes=15)
    cluster.run(30)
    assert_nothing_left_behind(cluster)
