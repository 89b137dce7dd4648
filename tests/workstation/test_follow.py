import logging
from dataclasses import dataclass, field

import pytest

from monok8s.cluster.api import Api, ApiFailure
from monok8s.model.errors import Failure
from monok8s.model.resources import Progress, ProgressSpec, ProgressStatus
from monok8s_pulumi.steps.follow import follow
from monok8s_pulumi.steps.requests import FollowRequest
from workstation.fakes import NEW, OLD, node

AWAY = None


@dataclass
class Moment:
    phase: str = "Succeeded"
    nodes: list = field(default_factory=lambda: [node("cp1"), node("w1")])
    progress: dict = field(default_factory=dict)
    observed: int = 2
    name: str = "monok8s"


class Cluster:
    """Moves on by one moment at each look, and stays at the last."""

    def __init__(self, moments):
        self.to_come = list(moments)

    def upgrades(self):
        if self.to_come:
            self.now = self.to_come.pop(0)
        if self.now is AWAY:
            raise ApiFailure("the API does not answer")
        status = {"phase": self.now.phase, "message": f"is {self.now.phase}", "observedGeneration": self.now.observed}
        return [{"metadata": {"name": self.now.name, "generation": 2}, "status": status}]

    def nodes(self):
        return self.now.nodes

    def all_progress(self):
        return self.now.progress


@pytest.fixture
def followed(monkeypatch, clock):
    def run(*moments):
        cluster = Cluster(moments)
        monkeypatch.setattr(Api, "of_kubeconfig", lambda _: cluster)
        release = follow(FollowRequest(kubeconfig="", upgrade="monok8s", generation=2, release=NEW))
        assert not cluster.to_come, "it returned before the rollout's end"
        return release

    return run


def hop(name, phase, target=NEW, step="Boot"):
    spec = ProgressSpec(node_name=name, target=target, step=step)
    return {name: Progress(spec=spec, status=ProgressStatus(phase=phase, current_to=target))}


@pytest.mark.parametrize(
    "worker",
    [node("w1", OLD), node("w1", kubelet_version="v1.33.4"), node("w1", ready=False), node("w1", cordoned_by_us=True)],
    ids=["old-release", "old-kubelet", "not-ready", "cordoned"],
)
def test_the_controllers_word_is_not_enough(followed, worker):
    with pytest.raises(Failure, match=r"has not moved.*: w1\. "):
        followed(Moment(nodes=[node("cp1"), worker]))


def test_a_node_that_is_not_ours_and_an_operators_cordon_do_not_hold_it_up(followed):
    assert followed(Moment(nodes=[node("cp1", cordoned=True), node("guest", OLD, labels={})])) == NEW


@pytest.mark.parametrize("phase", ["Succeeded", "Failed"])
def test_the_end_of_an_earlier_rollout_is_passed_over(followed, phase):
    assert followed(Moment(phase, observed=1), Moment("RollingOut"), Moment()) == NEW


def test_it_fails_as_the_rollout_does(followed):
    with pytest.raises(Failure, match=r"stopped: is Failed$"):
        followed(Moment("RollingOut"), Moment("Failed"), Moment())


def test_a_halted_hop_comes_with_the_way_to_retry(followed):
    with pytest.raises(Failure, match="monok8s retry"):
        followed(Moment("Failed", progress=hop("w1", "Failed", step="Halt")))


def test_it_outlasts_the_apis_absence(followed):
    assert followed(AWAY, Moment("RollingOut"), *[AWAY] * 1000, Moment()) == NEW


def test_an_api_that_never_returns_ends_it(followed):
    with pytest.raises(Failure, match=r"has not moved.*the API is away"):
        followed(Moment("RollingOut"), AWAY)


def test_an_api_that_comes_and_goes_is_a_stall(followed):
    with pytest.raises(Failure, match="has not moved"):
        followed(*[Moment("RollingOut"), AWAY] * 2000, Moment())


def test_success_with_no_node_to_show_for_it_is_none(followed):
    with pytest.raises(Failure, match="every node"):
        followed(Moment(nodes=[]))


def test_a_long_rollout_that_keeps_moving_is_no_stall(followed):
    moments = [Moment("RollingOut", progress=hop(f"w{number}", "Staging")) for number in range(3) for _ in range(2000)]
    assert followed(*moments, Moment()) == NEW


def test_a_deleted_upgrade_ends_it(followed):
    with pytest.raises(Failure, match="has been deleted"):
        followed(Moment(name="another"))


def test_each_phase_of_this_rollout_is_printed_once(followed, caplog):
    caplog.set_level(logging.INFO)
    earlier = hop("w1", "Succeeded", target=OLD)
    staging, rebooting = (Moment("RollingOut", progress=earlier | hop("cp1", p)) for p in ("Staging", "Rebooting"))
    followed(staging, staging, rebooting, AWAY, rebooting, Moment())
    of_nodes = [line for line in caplog.messages if not line.startswith("rollout: ")]
    assert of_nodes == [f"cp1: Staging {NEW}", f"cp1: Rebooting {NEW}"]
