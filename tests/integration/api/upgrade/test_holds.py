"""`paused` and the window."""

from datetime import UTC, datetime, timedelta

import pytest

from integration.api import manifests
from integration.api.client import UPGRADES
from integration.api.machine import END_PODS
from integration.api.manifests import V33, V34
from monok8s.upgrade.rules.reporting import Task
from monok8s_pulumi.steps.follow import UNFINISHED

PATIENT = dict.fromkeys(("stage", "drain", "reboot", "silence"), "9h")


def window(opens, closes):
    now = datetime.now(UTC)
    return {"hours": "-".join(f"{now + timedelta(hours=hours):%H:%M}" for hours in (opens, closes))}


def metadata(cluster):
    return cluster.admin.get(f"{UPGRADES}/monok8s")["metadata"]


def test_a_paused_rollout_is_held_and_each_follow_says_so(cluster):
    cluster.start("cp1")
    cluster.upgrade(paused=True)
    for count in ("1", "2"):
        followed = cluster.follow()
        assert followed.release == V33
        assert "paused" in followed.notice
        assert metadata(cluster)["annotations"][UNFINISHED] == count
    cluster.says("Held", "Paused")
    cluster.let_run()
    assert not cluster.touched()

    cluster.change(paused=False)
    cluster.finish()
    assert metadata(cluster)["annotations"][UNFINISHED] == "2"


def test_the_rollout_goes_on_by_itself_when_the_window_opens(cluster, clock):
    cluster.start("cp1")
    cluster.upgrade(window=window(2, 4))
    assert "the window is closed; the rollout goes on at" in cluster.follow().notice
    assert metadata(cluster)["annotations"][UNFINISHED] == "1"
    cluster.says("Held", "WindowClosed")
    cluster.let_run()
    assert not cluster.touched()

    clock.ahead = timedelta(hours=3)
    cluster.says("Succeeded", "Complete")
    assert cluster.boots() == {"cp1": [V34]}
    assert metadata(cluster)["generation"] == 1


def hold(cluster, clock, reason):
    if reason == "Paused":
        cluster.change(paused=True)
    else:
        clock.ahead = timedelta(hours=2)
    cluster.let_run()


@pytest.mark.parametrize("reason", ["Paused", "WindowClosed"])
def test_a_node_whose_staging_ends_in_a_hold_is_not_drained(cluster, clock, reason):
    cluster.start("cp1", "w1")
    cluster["cp1"].holds = lambda what: what == Task.STAGE
    cluster.upgrade(window=window(-1, 1), timeouts=PATIENT)
    cluster.reports("cp1", "Staging")
    hold(cluster, clock, reason)
    cluster["cp1"].holds = lambda what: False

    assert cluster.says("Held", reason)["upgraded"] == "0/2"
    cluster.until(lambda: [task for task, _ in cluster["cp1"].tasks] == [Task.STAGE, Task.DISARM])
    assert (cluster.boots(), cluster.most_cordoned_at_once(), cluster["w1"].tasks) == ({}, set(), [])
    cluster.change(paused=False, window=None)
    cluster.finish()


@pytest.mark.parametrize("reason", ["Paused", "WindowClosed"])
def test_a_node_that_is_drained_finishes_and_no_other_begins(cluster, clock, reason):
    cluster.start("cp1", "w1")
    cluster.run(manifests.pod("web", "cp1"))
    cluster["cp1"].holds = lambda what: what == END_PODS
    cluster.upgrade(window=window(-1, 1), timeouts=PATIENT)
    cluster.until(cluster.cordoned)
    hold(cluster, clock, reason)
    cluster["cp1"].holds = lambda what: False

    assert "w1" in cluster.follow().notice
    assert cluster.says("Held", reason)["upgraded"] == "1/2"
    cluster.let_run()
    assert (cluster.boots(), cluster.touched(), cluster.cordoned()) == ({"cp1": [V34]}, {"cp1"}, set())
