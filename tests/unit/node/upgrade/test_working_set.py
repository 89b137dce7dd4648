"""A decision from the working set is the decision from all nodes."""

import random

import pytest
from msgspec.structs import replace

from monok8s.model.policy import Timeouts
from monok8s.model.resources import Metadata, Step, Upgrade
from monok8s.upgrade.rules import rollout, working_set
from monok8s.upgrade.rules.state import Finding, Seen
from unit.node.simulator import COMPLETE, RELEASES, SOURCE, V33, Cluster
from unit.node.upgrade.test_rollout_properties import mend, mishap, random_policy

pytestmark = pytest.mark.slow


class Comparison:
    """Stands in for `rollout.decide`, and decides both ways."""

    def __init__(self):
        self.decide, self.working, self.specs = rollout.decide, working_set.WorkingSet(), []
        self.sizes, self.seen = [], Seen([], {}, {})

    def __call__(self, state):
        self.specs += [state.spec] * (state.spec not in self.specs[-1:])
        about = Metadata(name=SOURCE.name, namespace=SOURCE.namespace, generation=len(self.specs))
        upgrades, nodes = [Upgrade(metadata=about, spec=state.spec)], {node.name: node for node in state.nodes}
        # As from an informer: the very same mapping until something changes.
        pairs = zip((upgrades, nodes, dict(state.progress)), self.seen, strict=True)
        seen = self.seen = Seen(*(last if last == now else now for now, last in pairs))
        shown, progress, alike = self.working.narrowed(seen, state.now)
        whole = self.decide(replace(state, nodes=tuple(nodes[name] for name in sorted(nodes))))
        few = replace(state, nodes=tuple(shown[name] for name in sorted(shown)), progress=dict(progress), alike=alike)
        assert self.decide(few) == whole
        self.hidden = self.working.hidden(seen, state.now)
        assert not any(nodes[name].cordoned for name in self.hidden)
        self.sizes.append(len(shown))
        return whole


@pytest.fixture
def compared(monkeypatch):
    monkeypatch.setattr(working_set, "AHEAD", 2)
    monkeypatch.setattr(rollout, "decide", comparison := Comparison())
    return comparison


def fleet(workers):
    return ["cp", *(f"w{number:02}" for number in range(workers))]


@pytest.mark.parametrize("seed", range(20))
def test_whatever_happens_the_decisions_are_the_same(seed, compared):
    noise, names = random.Random(seed), fleet(24)
    timeouts = Timeouts(drain="1m", reboot="3m", silence="1m")
    cluster = Cluster(noise.choice(RELEASES[:-1]), names, seed, timeouts=timeouts, **random_policy(noise, names))
    for tick in range(500):
        if noise.random() < 0.05:
            mishap(cluster)
        if tick % 50 == 0:
            mend(cluster)
        cluster.tick()
    assert min(compared.sizes) < len(names)


def test_most_decisions_of_a_rollout_look_at_few_nodes(compared):
    cluster = Cluster(V33, fleet(60), max_unavailable=2)
    cluster.run_until(lambda: cluster.decision and (cluster.decision.phase, cluster.decision.reason) == COMPLETE, 5000)
    assert cluster.decision.upgraded == "61/61"
    assert sum(size < 25 for size in compared.sizes) > 0.9 * len(compared.sizes)


@pytest.fixture
def staging(compared):
    cluster = Cluster(V33, fleet(24))
    cluster.run_until(lambda: cluster.step("w00") == Step.STAGE, 500)
    assert {"w12", "w15"} <= compared.hidden
    return cluster


def test_hidden_workers_that_go_down_hold_the_rollout_up(staging):
    staging["w12"].switch_off()
    staging["w15"].switch_off()
    staging.run(20)
    assert staging.decision.message.startswith("waiting for w12, w15, which are not Ready")


def test_a_hidden_worker_with_no_bundle_fails_it(staging):
    staging["w15"].board = "qemu"
    staging.run(3)
    assert staging.decision.reason == "NoPlan"


def test_a_health_checks_time_runs_from_a_hidden_workers_return(staging, compared):
    staging.findings = (Finding("the shop is closed", "1m"),)
    staging["w15"].switch_off()
    staging.run(30)
    staging["w15"].powered = True
    # Any edit makes it choose again.
    staging.change(flash_profile="safe")
    staging.run(6)
    assert "w14" in compared.hidden
    assert staging.step("w00") == Step.CHECK_BEFORE
    staging.run(20)
    assert staging.step("w00") == Step.HALT
