import json
from datetime import UTC, datetime
from types import SimpleNamespace

import pytest

from monok8s.base.errors import Failure
from monok8s.model import names
from monok8s.model.nodes import EXTERNAL_LABEL, Node
from monok8s.model.policy import Drain, HealthCheck, Requirement, Selector, Window
from monok8s.model.resources import UpgradeSpec
from monok8s.model.versions import Version
from monok8s_pulumi.build.recipe import Recipe
from monok8s_pulumi.config import ImageConfig
from monok8s_pulumi.kube import budgets
from monok8s_pulumi.preview import rollout as preview
from unit.workstation.fakes import NEW, OLD, node

NOW = datetime(2030, 1, 1, tzinfo=UTC)
PLANE = {names.NODE_CONTROL_LABEL: "true", names.CONTROL_PLANE_LABEL: ""}


def recipe(version, **image):
    return Recipe.of(Version.parse(version), ImageConfig(**image))


def cluster(running, *, inputs=None, **worker):
    inputs = json.dumps(running.inputs) if inputs is None else inputs
    return [node("cp1", running.id, labels=PLANE, inputs=inputs), node("w1", running.id, inputs=inputs, **worker)]


def told(target, nodes, **policy):
    return preview.describe(target, nodes, UpgradeSpec(desired_version=target.id, **policy), NOW)


@pytest.fixture(scope="module")
def old():
    return recipe("1.33.4")


@pytest.fixture(scope="module")
def new():
    return recipe("1.34.3")


def test_a_cluster_on_the_target_hears_nothing(new):
    assert told(new, cluster(new), paused=True) == []


def test_every_reboot_is_listed_in_order(old, new):
    first = recipe("1.32.3")
    assert told(new, cluster(first)) == [
        "The release changes because of: version.",
        "Nodes will reboot, one at a time:",
        f"1. cp1: {first.id} to {old.id}; the API is unavailable meanwhile",
        f"2. cp1: {old.id} to {new.id}; the API is unavailable meanwhile",
        f"3. w1: {first.id} to {new.id}",
    ]


@pytest.mark.parametrize("inputs", ["", "junk", "[1]", "{}"])
def test_another_monok8s_is_named_as_the_cause(new, inputs):
    nodes = [node("cp1", "v1.34.3+00000000", labels=PLANE, inputs=inputs)]
    assert told(new, nodes)[0] == "The release changes because of: monok8s itself."


def test_an_overlay_that_comes_changes_or_goes_is_named_as_the_cause(old, new, tmp_path):
    (tmp_path / "etc").mkdir()
    (tmp_path / "etc/motd").write_text("one")
    first = recipe("1.34.3", overlay=str(tmp_path))
    cause = "The release changes because of: image.overlay."
    assert told(first, cluster(new))[0] == cause
    assert told(first, cluster(old))[0] == "The release changes because of: version, image.overlay."
    running = cluster(first)
    (tmp_path / "etc/motd").write_text("two")
    assert told(recipe("1.34.3", overlay=str(tmp_path)), running)[0] == cause
    assert told(new, running)[0] == cause


def test_a_node_outside_the_selector_is_said_to_be_left_out(old, new):
    planes = Selector(match_expressions=(Requirement(key=names.CONTROL_PLANE_LABEL, operator="Exists"),))
    *_, hop, last = told(new, cluster(old), node_selector=planes)
    assert hop.startswith("1. cp1") and last.startswith("Left out: w1. kube-proxy and CoreDNS stay")


def test_a_node_that_is_down_counts_against_the_limit_unless_it_is_skipped(old, new):
    nodes = cluster(old, ready=False)
    assert told(new, nodes)[-1].startswith("Not Ready, and counted against upgrade.maxUnavailable: w1.")
    assert told(new, nodes, skip_while_down=("w1",))[-1].endswith("it is down, and catches up when it returns")


@pytest.mark.parametrize(
    ("policy", "line"),
    [
        ({"paused": True}, "For now, the rollout is paused until `paused` is removed."),
        (
            {"window": Window(days=("Sat",))},
            "For now, the window is closed; the rollout goes on at Sat 2030-01-05 00:00 UTC.",
        ),
        ({"max_unavailable": 3}, "Nodes will reboot, up to 3 workers at a time:"),
    ],
)
def test_the_policy_is_told(old, new, policy, line):
    assert line in told(new, cluster(old), **policy)


def test_going_back_a_minor_is_refused(old, new):
    with pytest.raises(Failure, match="cannot go back a minor"):
        told(old, cluster(new))


def test_each_stack_hears_only_of_its_own_nodes(old, new):
    own = {names.STACK_LABEL: "theirs"}
    guest = node("guest", old.id, labels=own | {names.NODE_CONTROL_LABEL: "true", EXTERNAL_LABEL: "true"})
    assert told(new, [*cluster(new), guest]) == []
    assert "guest" not in "".join(told(new, [*cluster(old), guest]))
    theirs = told(new, [*cluster(recipe("1.34.0")), guest], node_selector=Selector(match_labels=own))
    assert theirs[1:] == ["Nodes will reboot, one at a time:", f"1. guest: {old.id} to {new.id}"]


def test_a_node_of_3631a2f_is_not_told_that_its_board_has_changed(new):
    inputs = json.dumps({"monok8s": "earlier"})
    nodes = [node("cp1", "v1.34.3+00000000", labels=PLANE, inputs=inputs)]
    assert told(new, nodes)[0] == "The release changes because of: monok8s itself."


def with_budgets(**statuses):
    items = [{"metadata": {"namespace": "shop", "name": name}, "status": status} for name, status in statuses.items()]
    return SimpleNamespace(items=lambda _: items)


@pytest.mark.parametrize(
    ("noted", "words"),
    [(OLD, "It is not drained"), (None, "will halt at them"), (NEW, "will halt at them")],
    ids=["current", "3631a2f", "rolled-back-to-3631a2f"],
)
def test_only_a_budget_that_allows_no_disruption_of_a_pod_is_named(noted, words):
    annotations = {names.RELEASE_ANNOTATION: OLD} | ({names.AUTHENTICATES_ANNOTATION: noted} if noted else {})
    lone = Node.of({"metadata": {"name": "cp1", "annotations": annotations}})
    harmless = {"empty": {"expectedPods": 0}, "loose": {"expectedPods": 2, "disruptionsAllowed": 1}}
    assert budgets.of_lone_node(with_budgets(**harmless), lone) == ""
    api = with_budgets(db={"expectedPods": 1, "disruptionsAllowed": 0}, **harmless)
    said = budgets.of_lone_node(api, lone)
    assert "allow no disruption: shop/db. " in said and words in said


@pytest.mark.parametrize(
    "keys", [{"drain": Drain(skip=True)}, {"health_checks": (HealthCheck(kind="Pod", json_path=".a", value="b"),)}]
)
def test_a_key_that_the_controller_of_3631a2f_would_ignore_is_refused(old, new, keys):
    assert told(new, cluster(old), **keys)
    with pytest.raises(Failure, match="is not understood by the release that cp1 still runs"):
        told(new, [node("cp1", old.id, labels=PLANE, is_legacy=True)], **keys)
