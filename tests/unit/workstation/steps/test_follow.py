import logging
from dataclasses import dataclass, field

import pytest

from monok8s.base.errors import Failure
from monok8s.kube.api import Api, ApiFailure
from monok8s.model.policy import Selector, Timeouts
from monok8s.model.resources import (
    Metadata,
    Progress,
    ProgressSpec,
    ProgressStatus,
    Upgrade,
    UpgradeSpec,
    UpgradeStatus,
)
from monok8s_pulumi.steps.follow import UNFINISHED, follow, unfinished_follows
from monok8s_pulumi.steps.requests import Followed, FollowRequest
from unit.workstation.fakes import NEW, OLD, node

AWAY = None
DONE = Followed(release=NEW)


@dataclass
class Moment:
    phase: str = "Succeeded"
    nodes: list = field(default_factory=lambda: [node("cp1"), node("w1")])
    progress: dict = field(default_factory=dict)
    observed: int = 2
    name: str = "monok8s"
    reason: str = ""
    policy: dict = field(default_factory=dict)


class Cluster:
    """Moves on by one moment at each look, and stays at the last."""

    def __init__(self):
        self.to_come, self.annotations = [], {}

    def upgrade(self, name):
        if self.to_come:
            self.now = self.to_come.pop(0)
        if self.now is AWAY:
            raise ApiFailure("the API does not answer")
        if isinstance(self.now, ApiFailure):
            raise self.now
        now = self.now
        upgrade = Upgrade(
            metadata=Metadata(name=now.name, generation=2, annotations=self.annotations),
            spec=UpgradeSpec(desired_version=NEW, **now.policy),
            status=UpgradeStatus(
                phase=now.phase, reason=now.reason, message=f"is {now.phase}", observed_generation=now.observed
            ),
        )
        return upgrade if name == now.name else None

    def annotate_upgrade(self, _, key, value):
        self.annotations[key] = value

    def get(self, _, name):
        return None if self.now.code == 404 else {"metadata": {"name": name}}

    def nodes(self):
        return self.now.nodes

    def all_progress(self):
        return self.now.progress


@pytest.fixture
def cluster():
    return Cluster()


@pytest.fixture
def followed(monkeypatch, clock, cluster):
    def run(*moments, count=0):
        cluster.to_come = list(moments)
        monkeypatch.setattr(Api, "of_kubeconfig", lambda _: cluster)
        release = follow(
            FollowRequest(kubeconfig="", upgrade="monok8s", generation=2, release=NEW, unfinished_follows=count)
        )
        assert not cluster.to_come, "it returned before the rollout's end"
        return release

    return run


def hop(name, phase, target=NEW, step="Boot", log=(), **fields):
    spec = ProgressSpec(node_name=name, target=target, step=step, **fields)
    return {name: Progress(spec=spec, status=ProgressStatus(phase=phase, current_to=target, last_log=log))}


@pytest.mark.parametrize(
    "worker",
    [node("w1", OLD), node("w1", kubelet_version="v1.33.4"), node("w1", ready=False), node("w1", cordoned_by_us=True)],
    ids=["old-release", "old-kubelet", "not-ready", "cordoned"],
)
def test_the_controllers_word_is_not_enough(followed, worker):
    with pytest.raises(Failure, match=r"has not moved.*: w1\. "):
        followed(Moment(nodes=[node("cp1"), worker]))


def test_a_node_that_is_not_ours_and_an_operators_cordon_do_not_hold_it_up(followed):
    assert followed(Moment(nodes=[node("cp1", cordoned=True), node("guest", OLD, labels={})])) == DONE


@pytest.mark.parametrize("phase", ["Succeeded", "Failed"])
def test_the_end_of_an_earlier_rollout_is_passed_over(followed, phase):
    assert followed(Moment(phase, observed=1), Moment("RollingOut"), Moment()) == DONE


@pytest.mark.parametrize("phase", ["Failed", "Stalled"])
def test_it_fails_as_the_rollout_does(followed, phase):
    with pytest.raises(Failure, match=f"stopped: is {phase}\nIt goes on by itself"):
        followed(Moment("RollingOut"), Moment(phase), Moment())


def test_a_halted_hop_comes_with_the_way_to_retry(followed):
    with pytest.raises(Failure, match=r"log on w1:\n  unknown flag\n.*monok8s retry"):
        followed(Moment("Failed", reason="HopFailed", progress=hop("w1", "Failed", step="Halt", log=("unknown flag",))))


def test_it_outlasts_the_apis_absence(followed):
    assert followed(AWAY, Moment("RollingOut"), *[AWAY] * 1000, Moment()) == DONE


@pytest.mark.parametrize(("refusals", "told"), [(10, False), (100, True)], ids=["starting", "lasting"])
def test_only_a_refusal_that_outlasts_the_apis_start_is_shown(followed, caplog, refusals, told):
    caplog.set_level(logging.INFO)
    followed(Moment("RollingOut"), *[AWAY] * 200, *[ApiFailure("is forbidden", 403)] * refusals, Moment())
    assert ("forbidden" in caplog.text) == told


def test_crds_that_are_deleted_meanwhile_end_it_with_the_fix(followed):
    with pytest.raises(Failure, match=r"lacks monok8s's CRDs.*pulumi up --refresh"):
        followed(Moment("RollingOut"), ApiFailure("404 page not found", 404))


def test_an_api_that_never_returns_ends_it(followed):
    with pytest.raises(Failure, match=r"has not moved.*the API is unavailable"):
        followed(Moment("RollingOut"), AWAY)


def test_an_api_that_comes_and_goes_is_a_stall(followed):
    with pytest.raises(Failure, match="has not moved"):
        followed(*[Moment("RollingOut"), AWAY] * 2000, Moment())


def test_success_with_no_node_to_show_for_it_is_none(followed):
    with pytest.raises(Failure, match="every node"):
        followed(Moment(nodes=[]))


def test_a_long_rollout_that_keeps_moving_is_no_stall(followed):
    moments = [Moment("RollingOut", progress=hop(f"w{number}", "Staging")) for number in range(3) for _ in range(2000)]
    outcome = followed(*moments, Moment())
    assert (outcome.release, outcome.notice) == (DONE.release, "")
    assert outcome.summary == f"Upgraded to {DONE.release} in 50 min 0 s: w1 took 16 min 40 s."


def test_a_deleted_upgrade_ends_it(followed):
    with pytest.raises(Failure, match="has been deleted"):
        followed(Moment(name="another"))


def test_each_phase_of_this_rollout_is_printed_once(followed, caplog):
    caplog.set_level(logging.INFO)
    earlier = hop("w1", "Succeeded", target=OLD, step="Idle")
    staging, rebooting = (Moment("RollingOut", progress=earlier | hop("cp1", p)) for p in ("Staging", "Rebooting"))
    followed(staging, staging, rebooting, AWAY, rebooting, Moment())
    of_nodes = [line for line in caplog.messages if not line.startswith("rollout: ")]
    assert of_nodes == [f"cp1: Staging {NEW}", f"cp1: Rebooting {NEW}"]


def test_a_failure_whose_retry_the_controller_has_yet_to_see_is_passed_over(followed):
    retried = hop("w1", "Failed", step="Halt", retry_nonce="again")
    assert followed(Moment("Failed", reason="HopFailed", progress=retried), Moment()) == DONE


@pytest.mark.parametrize(("phase", "policy"), [("Held", {"paused": True}), ("Succeeded", {"skip_while_down": ("w1",)})])
def test_an_unfinished_rollout_gives_a_notice_and_is_followed_again(followed, cluster, phase, policy):
    for count in "12":
        result = followed(Moment(phase, [node("cp1"), node("w1", OLD, ready=False)], policy=policy))
        assert (result.release, cluster.annotations) == ("", {UNFINISHED: count})
        assert result.notice.startswith(f"is {phase}")


def test_a_node_outside_the_selector_gives_a_notice_and_is_not_followed_again(followed, cluster):
    canary = node("cp1", labels=node("cp1").labels | {"ring": "1"})
    moment = Moment(nodes=[canary, node("w1", OLD)], policy={"node_selector": Selector(match_labels={"ring": "1"})})
    assert (followed(moment), cluster.annotations) == (Followed(release="", notice="is Succeeded."), {})


def test_nodes_that_another_upgrade_has_taken_end_it(followed):
    with pytest.raises(Failure, match=r"w1\. Delete that one"):
        followed(Moment(reason="Superseded", nodes=[node("cp1"), node("w1", OLD)]))


def test_it_waits_as_long_as_the_policy_does(followed):
    slow = Moment("RollingOut", policy={"timeouts": Timeouts(drain="1h")})
    assert followed(*[slow] * 7200, Moment()) == DONE


def test_a_controller_that_never_answers_is_given_up_early(followed):
    with pytest.raises(Failure, match="has not moved in 150 s: waiting for the controller"):
        followed(Moment(observed=1))


def test_a_node_that_has_lost_the_release_is_followed_again_and_then_no_more(followed, cluster):
    def count(release=NEW, *, behind):
        status = UpgradeStatus(observed_generation=2, completed_at="then")
        metadata = Metadata(generation=2, annotations=cluster.annotations)
        upgrade = Upgrade(metadata=metadata, spec=UpgradeSpec(desired_version=NEW), status=status)
        return unfinished_follows(upgrade, release, nodes_behind=behind)

    assert (count(behind=False), count(OLD, behind=True), count(behind=True)) == (0, 0, 1)
    assert followed(Moment(), count=1) == DONE
    assert count(behind=False) == 1
