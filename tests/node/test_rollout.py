"""Whole rollouts: the real decisions of controller and agent, around a model of the API and of each host."""

import random
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta

import pytest
from msgspec.structs import replace

from monok8s.model import names, reporting, rollout
from monok8s.model.journal import Journal, Recovery, Stage, recovery
from monok8s.model.layout import Slot
from monok8s.model.nodes import Node
from monok8s.model.policy import Selector
from monok8s.model.release import Catalog, CatalogEntry
from monok8s.model.reporting import Task
from monok8s.model.resources import Progress, SourceRef, Step, UpgradeSpec
from monok8s.model.versions import ReleaseId

V32, V33, V340, V34 = (f"v{version}+00000000" for version in ("1.32.3", "1.33.4", "1.34.0", "1.34.3"))
IN_FLIGHT = (Step.STAGE, Step.DRAIN, Step.BOOT)


def catalog(*releases):
    return Catalog(releases=tuple(CatalogEntry(id=id, board="lab", url=f"depot/{id}") for id in releases))


@dataclass
class Device:
    name: str
    release: str
    addons: str = ""
    slot: Slot = Slot.A
    journal: Journal | None = None
    # The one of "stage", "gate" and "slot" (after the commit) that fails.
    fault: str = ""
    pods: list = field(default_factory=list)
    powered: bool = True
    managed: bool = True
    board: str = "lab"
    cordoned: bool = False

    def __post_init__(self):
        self.annotation = self.release

    @property
    def booting(self):
        return bool(self.journal and self.journal.is_open)

    def node(self):
        labels = {names.BOARD_LABEL: self.board, "name": self.name, names.NODE_CONTROL_LABEL: str(self.managed).lower()}
        return Node(
            name=self.name,
            labels=labels | ({names.CONTROL_PLANE_LABEL: ""} if self.name.startswith("cp") else {}),
            release=ReleaseId.parse(self.annotation),
            kubelet_version=self.release.partition("+")[0],
            ready=self.powered and not (self.booting and self.journal.stage is not Stage.COMMITTED),
            cordoned=self.cordoned,
        )

    def host(self):
        return reporting.Host(
            release=self.release,
            slot=self.slot,
            journal=self.journal,
            addons_release=self.addons,
            bootstrapped=not self.booting,
        )

    def note(self, stage, detail=""):
        self.journal = replace(self.journal, stage=stage, detail=detail)

    def stage(self, spec):
        assert spec.bundle_url == f"depot/{spec.path[0]}"
        if self.journal and self.journal.attempt == spec.attempt:
            self.note(*((Stage.FAILED, "bad signature") if self.fault == "stage" else (Stage.STAGED,)))
        else:
            hop = {"attempt": spec.attempt, "release": spec.path[0], "from_release": self.release}
            self.journal = Journal(stage=Stage.STAGING, slot=self.slot.other, **hop)

    def go_on_booting(self):
        hop = self.journal
        if hop.stage is Stage.COMMITTED:
            if self.fault == "slot":
                self.slot, self.release = hop.slot.other, hop.from_release
            self.annotation = self.release
            self.note(Stage.FINISHED)
        elif hop.stage is Stage.TRIAL and self.fault != "gate":
            self.note(Stage.COMMITTED)
        else:
            self.slot = self.slot.other
            self.release = hop.release if self.slot is hop.slot else hop.from_release
            found = recovery(hop, booted=self.slot, committed=hop.slot.other, boot_id="next")
            self.note(*{Recovery.BEGIN_TRIAL: (Stage.TRIAL,), Recovery.ROLL_BACK: (Stage.FAILED, "rolled back")}[found])


class Cluster:
    def __init__(self, release=V33, members=("cp", "a", "b"), seed=0):
        self.devices = {name: Device(name, release) for name in members}
        self.devices[members[0]].addons = release
        self.catalog = catalog(V32, V33, V340, V34)
        self.desired, self.selector, self.addons_rolled_out = V34, Selector(), True
        self.now, self.noise = datetime(2030, 1, 1, tzinfo=UTC), random.Random(seed)
        self.progress, self.events, self.decision = {}, [], None

    def __getitem__(self, name):
        return self.devices[name]

    def step(self, name):
        return self.progress[name].spec.step if name in self.progress else None

    def put(self, spec):
        self.progress[spec.node_name] = replace(self.progress.get(spec.node_name, Progress(spec=spec)), spec=spec)

    def retry(self, name):
        spec = self.progress[name].spec
        self.put(replace(spec, retry_nonce=spec.retry_nonce + "x"))

    def controller(self):
        nodes = [device.node() for device in self.devices.values()]
        for name, device in self.devices.items():
            device.cordoned = rollout.wants_cordon(self.progress.get(name))
            assert device.cordoned == (self.step(name) in (Step.DRAIN, Step.BOOT))
        if self.desired:
            world = rollout.World(
                now=self.now,
                source=SourceRef(name="upgrade"),
                spec=UpgradeSpec(desired_version=self.desired, node_selector=self.selector),
                catalog=self.catalog,
                nodes=tuple(nodes),
                progress=self.progress,
                staying={n.name: self[n.name].pods for n in nodes if n.cordoned and self.step(n.name) == Step.DRAIN},
                addons_rolled_out=self.addons_rolled_out,
            )
            self.decision = rollout.decide(world)
        if spec := self.decision.write if self.desired else rollout.wind_down(nodes, self.progress):
            self.put(spec)

    def agent(self, device):
        progress = self.progress[device.name]
        self.progress[device.name] = replace(progress, status=reporting.report(progress.spec, device.host(), ""))
        match reporting.next_task(progress.spec, device.host()):
            case Task.STAGE:
                device.stage(progress.spec)
            case Task.ARM:
                assert device.cordoned and not device.pods
                device.note(Stage.ARMED)
                self.events.append((device.name, device.journal.release))
            case Task.ADDONS:
                assert {other.release for other in self.devices.values()} == {device.release}
                device.addons = device.release
                self.events.append(("addons", device.release))
            case None if device.booting:
                device.go_on_booting()

    def tick(self):
        """Any of them may miss a turn, so each meets the others' stale words."""
        self.now += timedelta(seconds=1)
        if self.noise.random() < 0.7:
            self.controller()
        for name, device in self.devices.items():
            if name in self.progress and device.powered and self.noise.random() < 0.7:
                self.agent(device)
        assert sum(self.step(name) in IN_FLIGHT for name in self.devices) <= 1
        assert all(device.cordoned for device in self.devices.values() if device.booting)

    def run_to(self, name, step):
        for _ in range(250):
            self.tick()
            if self.step(name) == step:
                return
        pytest.fail(f"{name} never reached {step}: {self.decision}")

    def run(self):
        for _ in range(250):
            self.tick()
        return self.decision.phase, self.decision.reason

    @property
    def cordoned(self):
        return [name for name, device in self.devices.items() if device.cordoned]


COMPLETE, HOP_FAILED = ("Succeeded", "Complete"), ("Failed", "HopFailed")
WHOLE = [("cp", V34), ("a", V34), ("b", V34), ("addons", V34)]


@pytest.mark.parametrize("seed", range(8))
def test_control_plane_first_then_workers_then_addons(seed):
    cluster = Cluster(V32, seed=seed)
    cluster.desired = "1.34.3"
    assert cluster.run() == COMPLETE
    assert cluster.events == [("cp", V33), *WHOLE]
    assert (cluster.cordoned, cluster.decision.resolved) == ([], V34)
    assert {(p.spec.step, p.status.current_version) for p in cluster.progress.values()} == {("Idle", V34)}
    assert [cluster.progress[name].status.inactive_partition for name in ("cp", "a")] == ["rootfsB", "rootfsA"]


def test_a_cluster_on_the_target_is_left_alone():
    cluster = Cluster(V34)
    assert (cluster.run(), cluster.events) == (COMPLETE, [])


@pytest.mark.parametrize(
    ("fault", "cause"), [("stage", "bad signature"), ("gate", "rolled back"), ("slot", "fell back")]
)
def test_a_failed_hop_halts_until_a_retry_is_asked_for(fault, cause):
    cluster = Cluster()
    cluster["a"].fault = fault
    assert cluster.run() == HOP_FAILED
    assert cause in cluster.decision.message
    assert cluster.progress["a"].status.phase == "Failed"
    cluster["a"].fault, events = "", list(cluster.events)
    assert cluster.run() == HOP_FAILED
    assert (cluster.events, cluster.cordoned, cluster["a"].release, cluster["b"].release) == (events, [], V33, V33)
    cluster.retry("a")
    assert cluster.run() == COMPLETE
    assert cluster.events == events + WHOLE[1:]


def test_one_nonce_buys_one_retry():
    cluster = Cluster()
    cluster["cp"].fault = "gate"
    cluster.run()
    cluster.retry("cp")
    assert (cluster.run(), cluster.events) == (HOP_FAILED, [("cp", V34)] * 2)


def test_going_back_to_the_running_release_clears_a_failure():
    cluster = Cluster()
    cluster["cp"].fault = "gate"
    cluster.run()
    cluster.desired = V33
    assert (cluster.run(), cluster.events) == (COMPLETE, [("cp", V34)])


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(("step", "finished"), [(Step.STAGE, []), (Step.DRAIN, []), (Step.BOOT, [("cp", V340)])])
def test_a_new_target_calls_off_a_hop_unless_it_is_booting(step, finished, seed):
    cluster = Cluster(seed=seed)
    cluster.desired = V340
    cluster.run_to("cp", step)
    cluster.desired = V34
    assert (cluster.run(), cluster.events) == (COMPLETE, finished + WHOLE)


def test_a_new_target_during_the_addons_is_reached():
    cluster = Cluster()
    cluster.desired = V340
    cluster.run_to("cp", Step.ADDONS)
    cluster.desired = V34
    assert (cluster.run(), cluster.events[-4:]) == (COMPLETE, WHOLE)


def test_there_is_no_way_back_once_a_control_plane_boots_the_next_minor():
    cluster = Cluster()
    cluster.run_to("cp", Step.BOOT)
    cluster.desired = V33
    assert (cluster.run(), cluster.events, cluster.cordoned) == (("Failed", "NoPlan"), [("cp", V34)], [])


def test_a_stuck_drain_halts_at_its_deadline_and_names_the_pod():
    cluster = Cluster()
    cluster["cp"].pods = ["pod shop/db: its budget allows no disruption"]
    assert (cluster.run(), cluster.cordoned) == (("RollingOut", "Draining"), ["cp"])
    assert (cluster.run(), cluster.cordoned, cluster.events) == (HOP_FAILED, [], [])
    assert "5 minutes: pod shop/db" in cluster.decision.message


def test_a_node_that_has_lost_its_journal_halts_the_hop():
    cluster = Cluster()
    cluster.run_to("cp", Step.DRAIN)
    cluster["cp"].journal = None
    assert (cluster.run(), cluster.events) == (HOP_FAILED, [])


@pytest.mark.parametrize(
    ("releases", "board", "message"),
    [((V32, V33), "lab", "has no v1.34.3"), ((V34,), "lab", "no release of 1.33"), ((V33, V34), "qemu", "board qemu")],
)
def test_a_missing_bundle_fails_before_any_node_moves(releases, board, message):
    cluster = Cluster(V32)
    cluster.catalog, cluster["b"].board = catalog(*releases), board
    assert cluster.run() == ("Failed", "NoPlan")
    assert message in cluster.decision.message
    assert not any(device.journal for device in cluster.devices.values())


def test_a_catalog_that_is_away_lets_the_hop_end_and_starts_no_other():
    cluster = Cluster()
    cluster.run_to("cp", Step.STAGE)
    cluster.catalog = "the depot does not answer"
    assert (cluster.run(), cluster.events) == (("Pending", "NoCatalog"), [("cp", V34)])


@pytest.mark.parametrize(("step", "events"), [(Step.STAGE, []), (Step.DRAIN, []), (Step.BOOT, [("cp", V34)])])
def test_deleting_the_upgrade_leaves_no_cordon_and_no_half_hop(step, events):
    cluster = Cluster()
    cluster.run_to("cp", step)
    cluster.desired = None
    cluster.run()
    assert (cluster.events, cluster.cordoned, cluster.step("cp")) == (events, [], Step.IDLE)


def test_a_node_that_is_off_is_waited_for():
    cluster = Cluster()
    cluster["a"].powered = False
    assert (cluster.run(), cluster.events) == (("RollingOut", "WaitingForNode"), WHOLE[:1])
    cluster["a"].powered = True
    assert (cluster.run(), cluster.events) == (COMPLETE, WHOLE)


@pytest.mark.parametrize("staging", [False, True])
def test_no_control_plane_goes_down_while_another_is(staging):
    cluster = Cluster(members=("cp1", "cp2", "cp3"))
    if staging:
        cluster.run_to("cp1", Step.STAGE)
    cluster["cp3"].powered = False
    assert (cluster.run(), cluster.events, cluster.cordoned) == (("RollingOut", "WaitingForNode"), [], [])


def test_no_worker_passes_a_control_plane_that_has_no_agent():
    cluster = Cluster()
    cluster["cp"].managed = False
    assert (cluster.run(), cluster.events) == (("Failed", "NoPlan"), [])


def test_addons_wait_for_a_node_that_has_no_agent():
    cluster = Cluster()
    cluster["b"].managed = False
    assert (cluster.run(), cluster.events) == (("Succeeded", "AddonsHeld"), WHOLE[:2])


def test_addons_wait_for_nodes_that_are_not_selected():
    cluster = Cluster()
    cluster.selector = Selector(match_labels={"name": "cp"})
    assert (cluster.run(), cluster.events) == (("Succeeded", "AddonsHeld"), WHOLE[:1])


def test_success_waits_for_the_addons_pods():
    cluster = Cluster()
    cluster.addons_rolled_out = False
    assert (cluster.run(), cluster.events) == (("RollingOut", "Addons"), WHOLE)


def test_addons_follow_a_step_back_whichever_control_plane_applied_them():
    cluster = Cluster(V340, members=("cp2", "cp1"))
    cluster["cp1"].addons = V340
    for cluster.desired in (V34, V340):
        assert (cluster.run(), cluster.events[-1]) == (COMPLETE, ("addons", cluster.desired))
