"""Several OSUpgrades on one cluster, and the status that orders them."""

from datetime import UTC, datetime, timedelta

import pytest
from msgspec.structs import replace

from monok8s.model import conditions
from monok8s.model.policy import Requirement, Selector
from monok8s.model.resources import Metadata, Upgrade, UpgradePhase, UpgradeSpec, UpgradeStatus
from monok8s.upgrade.rules import rollout, selection
from monok8s.upgrade.rules.state import Decision
from unit.node.simulator import V33, V34, Device

NOW = datetime(2030, 1, 1, tzinfo=UTC)
NODES = [Device(name, V33).node(NOW) for name in "abc"]


def upgrade(name, nodes, began=None, *, completed=False, generation=1, phase=""):
    selector = Selector(match_expressions=(Requirement(key="name", operator="In", values=tuple(nodes)),))
    status = UpgradeStatus(
        phase=phase,
        observed_generation=1,
        started_at=conditions.precise_stamp(NOW - timedelta(days=9 - began)) if began else "",
        completed_at="once" if completed else "",
    )
    spec = UpgradeSpec(desired_version=V34, node_selector=selector)
    return Upgrade(metadata=Metadata(name=name, generation=generation), spec=spec, status=status)


def claimed(*upgrades):
    claims = selection.claims(upgrades, NODES, NOW)
    return [(claim.upgrade.name, claim.waits_for and claim.waits_for.upgrade.name, claim.ceded) for claim in claims]


def test_those_that_share_no_node_run_side_by_side():
    assert claimed(upgrade("x", "a", 1), upgrade("y", "b", 2)) == [("x", None, {}), ("y", None, {})]


def test_a_later_one_waits_and_then_takes_over_the_shared_nodes():
    later = upgrade("later", "bc")
    assert claimed(later, upgrade("x", "ab", 1)) == [("x", None, {}), ("later", "x", {})]
    assert claimed(later, upgrade("x", "ab", 1, completed=True)) == [("x", None, {"b": "later"}), ("later", None, {})]


def test_one_that_waits_takes_nothing_from_anyone():
    found = claimed(upgrade("x", "a", 1, completed=True), upgrade("y", "b", 2), upgrade("z", "ab", 3))
    assert found == [("x", None, {}), ("y", None, {}), ("z", "y", {})]


def test_a_change_keeps_an_unfinished_ones_place_and_sends_a_finished_one_to_the_back():
    other = upgrade("y", "a", 2)
    assert claimed(upgrade("x", "a", 1, generation=2), other) == [("x", None, {}), ("y", "x", {})]
    assert claimed(upgrade("x", "a", 1, generation=2, completed=True), other) == [("y", None, {}), ("x", "y", {})]


def test_only_a_bootstrapped_node_with_an_agent_is_chosen():
    nodes = [NODES[0], replace(NODES[1], release=None), Device("c", V33, managed=False).node(NOW)]
    assert selection.chosen(UpgradeSpec(desired_version=V34), nodes) == {"a"}


@pytest.mark.parametrize(
    ("its", "own"), [("", "Pending"), ("RollingOut", "Pending"), ("Held", "Held"), ("Failed", "Stalled")]
)
def test_one_that_waits_is_as_stuck_as_the_one_before_it(its, own):
    earlier, later = selection.claims([upgrade("x", "ab", 1, phase=its), upgrade("y", "bc", 2)], NODES, NOW)
    decision = rollout.waiting(later, earlier)
    assert decision.phase == own and "also selects b;" in decision.message


def after(found, phase, minutes):
    now = NOW + timedelta(minutes=minutes)
    (claim,) = selection.claims([found], NODES, now)
    return replace(found, status=rollout.status(claim, Decision(UpgradePhase(phase), "Why", "words"), now))


def test_a_conditions_time_moves_only_when_its_status_does():
    status = after(after(after(upgrade("x", "a"), "RollingOut", 1), "Held", 2), "Stalled", 3).status
    assert [(c.type, c.status, c.message, c.last_transition_time[-6:-4]) for c in status.conditions] == [
        ("Complete", "False", "", "01"),
        ("Progressing", "False", "", "02"),
        ("Degraded", "True", "words", "03"),
    ]


def test_a_success_is_kept_through_a_catching_up_and_not_through_a_change():
    done = after(upgrade("x", "a"), "Succeeded", 1)
    assert after(done, "RollingOut", 2).status.completed_at == "2030-01-01T00:01:00Z"
    changed = after(replace(done, metadata=replace(done.metadata, generation=2)), "RollingOut", 2).status
    assert (changed.completed_at, {condition.observed_generation for condition in changed.conditions}) == ("", {2})
