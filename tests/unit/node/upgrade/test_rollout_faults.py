"""Whichever part fails at whichever moment, for good or for a while, the rollout ends or says why it has stopped.

The simulator checks at every tick that no node has been drained twice for one attempt.
"""

import random
from datetime import timedelta

import pytest

from monok8s.model.policy import Timeouts, duration
from monok8s.model.resources import Step
from monok8s.upgrade.rules.journal import Stage
from unit.node.simulator import COMPLETE, TICK, V34, V340, Cluster

TIMEOUTS = Timeouts(stage="3m", drain="2m", reboot="3m", silence="1m")
# The longest single deadline, the time for a silence to show, and some turns that the simulator lets each part miss.
DEADLINE = duration(TIMEOUTS.reboot) + duration(TIMEOUTS.silence) + 12 * TICK
SHAPES = [("cp",), ("cp", "a", "b"), ("cp1", "cp2", "cp3")]
WEBHOOK = 'admission webhook "nodes.example.com" denied the request'
# Each with the attribute that it sets on a device, and the words of which the status must have one.
DEVICE_FAULTS = {
    "agent": ("agent_runs", False, ["agent on {name} has said nothing"]),
    "power": ("powered", False, ["{name}, which is not Ready", "Cut its power"]),
    "host hangs": ("fault", "hang", ["no progress", "told to reboot", "has not finished booting", "still moving"]),
    "host has no depot": ("fault", "depot", ["no progress"]),
    "host refuses": ("fault", "stage", ["bad signature"]),
    "host does not reboot": ("fault", "reboot", ["told to reboot"]),
    "host fails its gate": ("fault", "gate", ["rolled back"]),
    "host falls back": ("fault", "slot", ["fell back"]),
    "API refuses": ("refusal", WEBHOOK, [WEBHOOK]),
}


class Trial:
    """One rollout, stopped where the victim has gone through so many changes of state."""

    def __init__(self, seed, moment):
        self.noise = noise = random.Random(f"{seed} {moment}")
        members = SHAPES[seed % len(SHAPES)]
        self.cluster = Cluster(V340, members, seed, timeouts=TIMEOUTS, max_unavailable=noise.randint(1, 2))
        self.victim, self._ending = self.cluster[noise.choice(members)], {}
        for _ in range(moment):
            before = self._state()
            while self._state() == before and self.outcome != COMPLETE:
                self.tick()

    def _state(self):
        progress = self.cluster.progress.get(self.victim.name)
        host = (self.victim.stage, self.victim.rebooting, self.victim.cordoned)
        return progress and (progress.spec.step, progress.phase, *host)

    @property
    def outcome(self):
        return self.cluster.decision and (self.cluster.decision.phase, self.cluster.decision.reason)

    def tick(self):
        """A node has pods whenever it takes them, and they need a few ticks to leave."""
        for name, device in self.cluster.devices.items():
            if not device.cordoned:
                device.pods, self._ending[name] = ["pod shop/web: it is still ending"], self.noise.randint(0, 3)
            self._ending[name] -= device.cordoned
            if self._ending[name] < 0:
                device.pods = []
        self.cluster.tick()

    def run_for(self, time):
        for _ in range(time // TICK):
            self.tick()

    def settle(self):
        """Until it is complete or says that it has stopped. No node may stay at one step past the deadline."""
        cluster, steps, moved = self.cluster, None, self.cluster.now
        while not self.outcome or self.outcome[0] not in ("Succeeded", "Stalled", "Failed"):
            self.tick()
            if steps != (steps := [cluster.step(name) for name in cluster.devices]):
                moved = cluster.now
            assert cluster.now - moved <= DEADLINE, f"it says only: {cluster.decision}"
            assert cluster.now.hour < 1, "it goes round in circles"

    def assert_finishes(self):
        """A failure may still be on its way to the controller, so it is retried as it shows."""
        for _ in range(3):
            self.run_for(12 * TICK)
            self.settle()
            if self.outcome == COMPLETE:
                break
            for name in self.cluster.at(Step.HALT):
                self.cluster.retry(name)
        assert (self.outcome, self.cluster.cordoned) == (COMPLETE, []), self.cluster.decision
        assert {(device.release, device.stage) for device in self.cluster.devices.values()} == {(V34, Stage.FINISHED)}


def trials(name):
    """A node's upgrade has about 16 states. The shapes take turns, from a start that differs between the tests."""
    first = random.Random(name).randrange(1000)
    return (Trial(first + moment, moment) for moment in range(18))


def inject(trial, fault):
    """Returns the way to undo it."""
    attribute, value, _ = DEVICE_FAULTS[fault]
    sound = getattr(trial.victim, attribute)
    if fault == "power":
        trial.victim.switch_off()
    setattr(trial.victim, attribute, value)
    return lambda: setattr(trial.victim, attribute, sound)


@pytest.mark.parametrize("fault", DEVICE_FAULTS)
def test_a_fault_for_good_is_named_in_time_and_costs_one_drain_at_most(fault):
    stopped = 0
    for trial in trials(fault):
        cluster, name = trial.cluster, trial.victim.name
        if trial.outcome == COMPLETE:
            continue
        undo = inject(trial, fault)
        trial.settle()
        if trial.outcome != COMPLETE:
            stopped += 1
            trial.run_for(DEADLINE)
            for _ in range(15):
                trial.tick()
                assert trial.outcome[0] in ("Stalled", "Failed"), cluster.decision
            causes = [words.format(name=name) for words in DEVICE_FAULTS[fault][2]]
            assert any(cause in cluster.decision.message for cause in causes), cluster.decision
            # Only a node that may be in its trial keeps its cordon, or one that the API does not let go.
            assert not cluster.cordoned or trial.outcome[1] == "BootOverdue" or fault == "API refuses"
        assert [drained for drained, _ in cluster.drains].count(name) <= 1
        undo()
        trial.assert_finishes()
    assert stopped >= 3


@pytest.mark.parametrize("fault", DEVICE_FAULTS)
def test_after_a_fault_for_a_while_the_rollout_finishes(fault):
    for trial in trials(f"{fault} for a while"):
        undo = inject(trial, fault)
        trial.run_for(timedelta(seconds=trial.noise.choice([10, 50, 70, 150, 400])))
        undo()
        trial.assert_finishes()


@pytest.mark.parametrize("part", ["controller_runs", "api_runs"])
def test_without_the_controller_or_the_api_no_trial_stays_open_and_their_absence_fails_no_node(part):
    for trial in trials(part):
        setattr(trial.cluster, part, False)
        trial.run_for(away := timedelta(seconds=trial.noise.choice([10, 70, 400])))
        if away > DEADLINE:
            assert not any(device.booting for device in trial.cluster.devices.values())
        setattr(trial.cluster, part, True)
        trial.settle()
        assert trial.outcome == COMPLETE
        assert len(trial.cluster.drains) == len({name for name, _ in trial.cluster.drains})
