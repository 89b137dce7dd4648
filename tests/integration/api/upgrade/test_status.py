"""What an operator sees with kubectl."""

import json
from itertools import groupby, pairwise

import pytest

from integration.api import manifests
from integration.api.client import PROGRESSES, UPGRADES, Refused
from integration.api.cluster import WRITES
from integration.api.manifests import V32, V33, V34
from monok8s.model import names
from monok8s.model.resources import UPGRADE_STEPS, CatalogSource
from monok8s_pulumi.config import parse_config
from monok8s_pulumi.resources.rollout import applied


def changes(values):
    return [value for value, _ in groupby(values)]


def statuses(cluster, path, name):
    return [found["status"] for found in cluster.history(path, name) if "status" in found]


def truths(status):
    return {condition["type"] for condition in status["conditions"] if condition["status"] == "True"}


def assert_conditions_keep_their_times(history):
    for earlier, later in pairwise(history):
        for old, new in zip(earlier["conditions"], later["conditions"], strict=True):
            assert new["reason"]
            assert new["lastTransitionTime"] >= old["lastTransitionTime"]
            assert new["status"] != old["status"] or new["lastTransitionTime"] == old["lastTransitionTime"]


def assert_upgrade_tells_the_story(cluster):
    history = statuses(cluster, UPGRADES, "monok8s")
    last = history[-1]
    assert changes(status["phase"] for status in history) == ["RollingOut", "Succeeded"]
    assert changes(status["upgraded"] for status in history) == ["0/2", "1/2", "2/2"]
    assert changes(map(truths, history)) == [{"Progressing"}, {"Complete"}]
    assert {(status["resolvedVersion"], status["startedAt"]) for status in history} == {(V34, last["startedAt"])}
    assert changes(status["completedAt"] for status in history) == ["", last["completedAt"]]
    assert "" < last["startedAt"][:19] <= last["completedAt"][:19]
    assert all(status["reason"] and status["message"] for status in history)
    assert changes(status["observedGeneration"] for status in history) == [1, 2]
    for status in history:
        assert {condition["observedGeneration"] for condition in status["conditions"]} == {status["observedGeneration"]}
    assert_conditions_keep_their_times(history)


def assert_progress_tells_the_story(cluster, node, path):
    history = statuses(cluster, PROGRESSES, node)
    moving, last = [status for status in history if status["targetVersion"]], history[-1]
    hops = [(s["currentStep"], s["currentFrom"], s["currentTo"]) for s in moving if s["phase"] == "Draining"]
    assert changes(hops) == [(number, *hop) for number, hop in enumerate(pairwise([V32, *path]), 1)]
    assert {(tuple(s["plannedPath"]), s["targetVersion"], s["startedAt"]) for s in moving} == {
        (path, V34, last["startedAt"])
    }
    phases = ["Staging", "Staged", "Draining", "Rebooting", "Verifying", "Finishing", "Succeeded"]
    # The host may be quicker than the agent's next look.
    assert changes(s["phase"] for s in moving if s["phase"] != "Rebooting") == [*phases[:3], *phases[4:]] * len(path)
    assert changes(status["currentVersion"] for status in history) == [V32, *path]
    assert (
        changes(status["inactivePartition"] for status in history) == ["rootfsB", "rootfsA", "rootfsB"][: len(path) + 1]
    )
    assert changes(status["completedAt"] for status in history) == ["", last["completedAt"]]
    assert "" < last["startedAt"] <= last["completedAt"] <= last["lastUpdatedAt"]
    assert sorted(stamps := [status["lastUpdatedAt"] for status in history]) == stamps
    assert last["attempt"] == cluster.progress(node)["spec"]["attempt"]
    assert (last["addonsVersion"], last["etcdLeader"]) == ((V34, True) if node == "cp1" else ("", False))
    assert (last["failureReason"], last["lastLog"], last["message"], last["retryCount"]) == ("", [], "", 0)
    assert truths(last) == {"Complete"}
    assert all(truths(status) == {"Progressing"} for status in moving if status["phase"] != "Succeeded")
    generation = cluster.progress(node)["metadata"]["generation"]
    assert {condition.get("observedGeneration") for condition in last["conditions"]} == {generation}
    assert_conditions_keep_their_times(history)


def row(cluster, path):
    table = cluster.admin.ask("GET", path, headers={"Accept": "application/json;as=Table;v=v1;g=meta.k8s.io"})
    cells = zip(table["columnDefinitions"], table["rows"][0]["cells"], strict=True)
    return {column["name"]: cell for column, cell in cells if column["name"] != "Age"}


def test_a_rollout_over_two_minors_tells_its_story_and_then_falls_silent(cluster):
    cluster.start("cp1", "w1", release=V32)
    cluster["w1"].holds = lambda what: True
    cluster.upgrade("1.34.3")
    cluster.reports("w1", "Staging")
    cluster.change(flashProfile="fast")
    cluster["w1"].holds = lambda what: False
    cluster.finish()
    cluster.let_run()

    assert cluster.boots() == {"cp1": [V33, V34], "w1": [V34]}
    assert cluster["cp1"].routes == {"10.244.2.0/24": "127.0.0.2"}
    assert_upgrade_tells_the_story(cluster)
    assert_progress_tells_the_story(cluster, "cp1", (V33, V34))
    assert_progress_tells_the_story(cluster, "w1", (V34,))

    of_upgrade, of_worker = cluster.events("OSUpgrade", "monok8s"), cluster.events("OSUpgradeProgress", "w1")
    assert [event["reason"] for event in of_worker] == [*UPGRADE_STEPS, "Idle"]
    assert {"Staging", "Draining", "Booting", "Addons", "Complete"} <= {event["reason"] for event in of_upgrade}
    assert {event["type"] for event in of_upgrade + of_worker} == {"Normal"}
    # `kubectl describe` finds them by this.
    assert {event["involvedObject"]["uid"] for event in of_worker} == {cluster.progress("w1")["metadata"]["uid"]}

    assert row(cluster, f"{UPGRADES}/monok8s") == {
        "Name": "monok8s",
        "Desired": "1.34.3",
        "Resolved": V34,
        "Phase": "Succeeded",
        "Reason": "Complete",
        "Upgraded": "2/2",
        "Message": f"every node runs {V34}",
    }
    assert row(cluster, f"{PROGRESSES}/w1") == {
        "Name": "w1",
        "Node": "w1",
        "Source": "monok8s",
        "Current": V34,
        "Target": V34,
        "Phase": "Succeeded",
        "Message": "",
    }

    before = len(cluster.requests())
    # Longer than a heartbeat, and than the second to which times are rounded.
    cluster.let_run(turns=15)
    assert [request for request in cluster.requests()[before:] if request.verb in WRITES] == []


@pytest.mark.parametrize(
    ("spec", "field"),
    [
        ({"maxUnavailable": 0}, "maxUnavailable"),
        ({"window": {"hours": "25:00-04:00"}}, "window.hours"),
        ({"window": {"hours": "22-04"}}, "window.hours"),
        ({"window": {"days": ["Monday"]}}, "window.days"),
        ({"timeouts": {"drain": "5 minutes"}}, "timeouts.drain"),
        ({"timeouts": {"reboot": ""}}, "timeouts.reboot"),
        ({"timeouts": {"silence": "90s\n"}}, "timeouts.silence"),
        ({"healthChecks": [{"kind": "Pod", "name": "web", "timeout": "30"}]}, r"healthChecks\[0\].timeout"),
        ({"healthChecks": [{"name": "web"}]}, r"healthChecks\[0\].kind"),
        ({"flashProfile": "quick"}, "flashProfile"),
        ({"desiredVersion": ""}, "desiredVersion"),
    ],
)
def test_the_crd_refuses(admin, spec, field):
    with pytest.raises(Refused, match=rf"422 .*spec\.{field}"):
        admin.ask("POST", UPGRADES, manifests.upgrade(**spec), dryRun="All")


def test_each_setting_of_a_stack_can_be_applied_and_taken_off_again(cluster):
    def apply(**upgrade):
        raw = {"version": "1.34.3", "devices": '{"cp1": {"role": "control-plane", "board": "lab"}}'}
        spec = applied(parse_config(raw | {"upgrade": json.dumps(upgrade)}).upgrade.spec(V34, CatalogSource()))
        manifest = {"apiVersion": names.API_VERSION, "kind": "OSUpgrade", "metadata": {"name": "stack"}, "spec": spec}
        server_side = {"Content-Type": "application/apply-patch+yaml"}
        return cluster.admin.ask("PATCH", f"{UPGRADES}/stack", manifest, server_side, fieldManager="pulumi")["spec"]

    cluster.keep(f"{UPGRADES}/stack")
    settings = {
        "nodeSelector": {"matchLabels": {"ring": "1"}},
        "window": {"days": ["Sat"], "hours": "02:00-05:00"},
        "timeouts": {"drain": "1m"},
        "healthChecks": [{"kind": "Pod", "name": "web"}],
        "maxUnavailable": 2,
        "paused": True,
    }
    assert apply() == {"desiredVersion": V34}
    assert apply(**settings) == {"desiredVersion": V34} | settings
    assert apply() == {"desiredVersion": V34}
