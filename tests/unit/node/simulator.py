"""A cluster for whole rollouts: the real decisions of controller and agent, around a model of the API and hosts."""

import random
from collections import Counter
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta

import pytest
from msgspec.structs import replace

from monok8s.model import conditions, names
from monok8s.model.nodes import Node
from monok8s.model.resources import Progress, SourceRef, Step, UpgradeSpec
from monok8s.model.slot import Slot
from monok8s.model.versions import ReleaseId
from monok8s.release.rules.manifest import Catalog, CatalogEntry
from monok8s.upgrade.rules import node_upgrade, reporting, rollout
from monok8s.upgrade.rules.activity import Activity
from monok8s.upgrade.rules.journal import Journal, Recovery, Stage, recovery
from monok8s.upgrade.rules.reporting import Task, TaskFailure
from monok8s.upgrade.rules.state import ClusterState, Refusal

V30, V31, V32, V33, V340, V34 = RELEASES = [
    f"v{version}+00000000" for version in ("1.30.1", "1.31.2", "1.32.3", "1.33.4", "1.34.0", "1.34.3")
]
COMPLETE, HOP_FAILED = ("Succeeded", "Complete"), ("Failed", "HopFailed")
SOURCE = SourceRef(name="upgrade")
TICK = timedelta(seconds=5)


def bundle_url(release):
    return f"http://127.0.0.1/{release}"


def catalog(*releases):
    return Catalog(releases=tuple(CatalogEntry(id=id, board="lab", url=bundle_url(id)) for id in releases))


def minor(release):
    return ReleaseId.parse(release).version.minor


@dataclass
class Device:
    name: str
    release: str
    addons: str = ""
    slot: Slot = Slot.A
    journal: Journal | None = None
    # The one of "stage", "reboot" (which never happens), "gate" and "slot" (after the commit) that fails. Or "hang",
    # where no task and no boot gets any further, or "depot", where each try at staging ends as the one before.
    fault: str = ""
    pods: list = field(default_factory=list)
    powered: bool = True
    agent_runs: bool = True
    managed: bool = True
    leads: bool = False
    board: str = "lab"
    cordoned: bool = False
    rebooting: bool = False
    ready_changed: str = ""
    was_ready: bool = True
    # What the API says to each change of its Node, as for a webhook.
    refusal: str = ""
    # When its agent's next heartbeat is due.
    reports_at: datetime | None = None

    def __post_init__(self):
        self.annotation = self.release

    @property
    def control_plane(self):
        return self.name.startswith("cp")

    @property
    def stage(self):
        return self.journal and self.journal.stage

    @property
    def booting(self):
        return self.rebooting or self.stage in (Stage.TRIAL, Stage.COMMITTED)

    @property
    def ready(self):
        return self.powered and not self.rebooting and self.stage is not Stage.TRIAL

    def node(self, now):
        if self.ready != self.was_ready:
            self.was_ready, self.ready_changed = self.ready, conditions.stamp(now)
        labels = {names.BOARD_LABEL: self.board, "name": self.name, names.NODE_CONTROL_LABEL: str(self.managed).lower()}
        return Node(
            name=self.name,
            labels=labels | ({names.CONTROL_PLANE_LABEL: ""} if self.control_plane else {}),
            release=ReleaseId.parse(self.annotation),
            kubelet_version=self.release.partition("+")[0],
            ready=self.ready,
            ready_changed=self.ready_changed,
            cordoned=self.cordoned,
        )

    def host(self):
        return reporting.Host(
            release=self.release,
            slot=self.slot,
            journal=self.journal,
            addons_release=self.addons,
            etcd_leader=self.leads,
            bootstrapped=not self.booting,
        )

    def note(self, stage, detail=""):
        self.journal = replace(self.journal, stage=stage, detail=detail)

    def go_on_staging(self, spec):
        assert spec.bundle_url == bundle_url(spec.path[0])
        assert not (self.journal and self.journal.is_open)
        if self.journal and self.journal.attempt == spec.attempt and self.fault == "depot":
            self.note(Stage.STAGING, "writing rootfsB" if "depot" in self.journal.detail else "the depot is away")
        elif self.journal and self.journal.attempt == spec.attempt:
            self.note(*((Stage.FAILED, "bad signature") if self.fault == "stage" else (Stage.STAGED,)))
        else:
            begun = {"attempt": spec.attempt, "release": spec.path[0], "from_release": self.release}
            self.journal = Journal(stage=Stage.STAGING, slot=self.slot.other, **begun)

    def switch_off(self):
        self.powered, self.rebooting = False, self.stage in (Stage.ARMED, Stage.TRIAL)

    def go_on_booting(self):
        journal = self.journal
        if self.rebooting:
            self.rebooting, self.slot = False, self.slot.other
            self.release = journal.release if self.slot is journal.slot else journal.from_release
            found = recovery(journal, booted=self.slot, committed=journal.slot.other, boot_id="next")
            self.note(*{Recovery.BEGIN_TRIAL: (Stage.TRIAL,), Recovery.ROLL_BACK: (Stage.FAILED, "rolled back")}[found])
        elif self.fault == "hang":
            return
        elif journal.stage is Stage.COMMITTED:
            # Only a hop within one minor leaves a fallback.
            if self.fault == "slot" and minor(journal.release) == minor(journal.from_release):
                self.slot, self.release = journal.slot.other, journal.from_release
            self.annotation = self.release
            self.note(Stage.FINISHED)
        elif self.fault == "gate":
            self.rebooting = True
        else:
            self.note(Stage.COMMITTED)


class Cluster:
    def __init__(self, release=V33, members=("cp", "a", "b"), seed=0, **policy):
        self.devices = {name: Device(name, release) for name in members}
        self.devices[members[0]].addons = release
        self.catalog, self.spec, self.deleted = catalog(*RELEASES), UpgradeSpec(desired_version=V34, **policy), False
        self.addons_rolled_out, self.findings = True, ()
        self.now, self.noise = datetime(2030, 1, 1, tzinfo=UTC), random.Random(seed)
        self.progress, self.events, self.decision = {}, [], None
        self.controller_runs = self.api_runs = True
        # How often each node was cordoned, by its name and attempt.
        self.drains = Counter()
        self.restart_controller()

    def __getitem__(self, name):
        return self.devices[name]

    def change(self, **fields):
        self.spec = replace(self.spec, **fields)

    def restart_controller(self):
        self.watching_since, self.activity, self.refused_since = self.now, Activity(), {}

    def step(self, name):
        return self.progress[name].spec.step if name in self.progress else None

    def at(self, *steps):
        return [name for name in self.devices if self.step(name) in steps]

    @property
    def cordoned(self):
        return [name for name, device in self.devices.items() if device.cordoned]

    def put(self, spec):
        self.progress[spec.node_name] = replace(self.progress.get(spec.node_name, Progress(spec=spec)), spec=spec)

    def retry(self, name):
        spec = self.progress[name].spec
        self.put(replace(spec, retry_nonce=spec.retry_nonce + "x"))

    def keep_cordons(self):
        """Returns the refusals, by whether a cordon was wanted."""
        refused, earlier, self.refused_since = {True: {}, False: {}}, self.refused_since, {}
        for name, device in self.devices.items():
            wanted = node_upgrade.wants_cordon(self.progress.get(name)) and len(self.devices) > 1
            if wanted != device.cordoned and device.refusal:
                self.refused_since[name, wanted] = since = earlier.get((name, wanted), self.now)
                refused[wanted][name] = Refusal(device.refusal, since)
            elif wanted != device.cordoned:
                device.cordoned = wanted
                self.drains.update([(name, self.progress[name].spec.attempt)] * wanted)
        return refused

    def controller(self):
        nodes = tuple(device.node(self.now) for device in self.devices.values())
        refused = self.keep_cordons()
        nodes = tuple(replace(node, cordoned=self[node.name].cordoned) for node in nodes)
        self.activity.update(self.progress, self.now)
        world = ClusterState(
            now=self.now,
            watching_since=self.watching_since,
            nodes=nodes,
            progress=self.progress,
            heard=self.activity.heard,
            advanced=self.activity.advanced,
            cordon_refused=refused[True],
            uncordon_refused=refused[False],
            staying={n.name: self[n.name].pods for n in nodes if n.cordoned and self.step(n.name) == Step.DRAIN},
        )
        if self.deleted:
            spec = rollout.wind_down(world, [])
        else:
            own = {"findings": self.findings, "addons_rolled_out": self.addons_rolled_out}
            self.decision = rollout.decide(replace(world, source=SOURCE, spec=self.spec, catalog=self.catalog, **own))
            spec = self.decision.write
        if spec:
            self.check_write(spec)
            self.put(spec)

    def agent(self, device):
        progress, host = self.progress[device.name], device.host()
        status = reporting.report(progress, host, TaskFailure(), self.now)
        asked = progress.spec.step not in (Step.IDLE, Step.HALT)
        if status != progress.status or (asked and self.now >= (device.reports_at or self.now)):
            stamped = replace(status, last_updated_at=conditions.stamp(self.now))
            self.progress[device.name] = replace(progress, status=stamped)
            device.reports_at = self.now + timedelta(seconds=progress.spec.heartbeat)
        match device.fault != "hang" and reporting.next_task(progress.spec, host, TaskFailure()):
            case Task.STAGE:
                device.go_on_staging(progress.spec)
            case Task.ARM:
                assert len(self.devices) == 1 or (device.cordoned and not device.pods)
                device.note(Stage.ARMED)
                if device.fault != "reboot":
                    device.rebooting = True
                    self.events.append((device.name, device.journal.release))
            case Task.DISARM if device.stage is Stage.ARMED:
                device.note(Stage.FAILED, "called off")
            case Task.DISARM:
                device.journal = None
            case Task.ADDONS:
                device.addons = device.release
                self.events.append(("addons", device.release))

    def check_write(self, spec):
        """What must be true of the cluster for the controller to ask for this step."""
        own = self[spec.node_name]
        others = [device for device in self.devices.values() if device is not own]
        chosen = [d for d in others if d.managed and self.spec.node_selector.matches(d.node(self.now).labels)]
        if spec.step == Step.STAGE:
            assert not self.spec.paused, "a hop began while the rollout was held"
        if spec.step == Step.ADDONS:
            assert not self.spec.paused and {d.annotation for d in self.devices.values()} == {spec.target}
        if spec.step == Step.DRAIN:
            assert not self.findings, "a drain began while a health check failed"
            assert not node_upgrade.hold(self.spec, self.now), "a drain began while the rollout was held"
        if spec.step in (Step.STAGE, Step.DRAIN, Step.BOOT):
            assert not self.deleted and own.ready
            assert not [d for d in chosen if self.step(d.name) == Step.HALT], "a hop went on after a halt"
            assert all(d.ready for d in others if d.control_plane)
            ours = self.at(Step.BOOT) if spec.step == Step.BOOT else self.at(Step.DRAIN, Step.BOOT)
            down = [d.name for d in chosen if not d.ready and d.name not in self.spec.skip_while_down]
            if spec.step == Step.STAGE:
                # It is one of the next to go down, after those that reboot now.
                rebooting = self.at(Step.BOOT, Step.CHECK_AFTER)
                ours, down = self.at(Step.STAGE, Step.CHECK_BEFORE, Step.DRAIN), set(down) - set(rebooting)
            assert len({own.name, *ours, *down}) <= self.spec.max_unavailable, "too many nodes would be down"

    def check_state(self):
        assert max(self.drains.values(), default=0) <= 1, "a node was drained twice for one attempt"
        moving = self.at(Step.STAGE, Step.CHECK_BEFORE, Step.DRAIN, Step.BOOT)
        assert len(moving) <= 1 or not any(self[name].control_plane for name in moving)
        servers = [minor(d.release) for d in self.devices.values() if d.control_plane]
        kubelets = [minor(d.release) for d in self.devices.values() if not d.control_plane]
        assert max(servers) - min(servers) <= 1
        assert all(max(servers) - 3 <= kubelet <= min(servers) for kubelet in kubelets)

    def tick(self):
        """Any of them may miss a turn, so each meets the others' stale words."""
        self.now += TICK
        if not (self.controller_runs and self.api_runs):
            self.restart_controller()
        elif self.noise.random() < 0.7:
            self.controller()
        for name, device in self.devices.items():
            if name in self.progress and device.powered and self.noise.random() < 0.7:
                booting = device.booting
                if device.agent_runs and self.api_runs and not device.rebooting:
                    self.agent(device)
                if booting:
                    device.go_on_booting()
        self.check_state()

    def run_until(self, reached, ticks=250):
        for _ in range(ticks):
            self.tick()
            if reached():
                return
        pytest.fail(f"it ended at {self.decision}")

    def run_to(self, name, step):
        self.run_until(lambda: self.step(name) == step)

    def run(self, ticks=250):
        for _ in range(ticks):
            self.tick()
        return self.decision.phase, self.decision.reason
