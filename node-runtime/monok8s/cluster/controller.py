"""Reads the cluster, lets `rollout.decide` choose, and writes the result."""

import logging
from collections.abc import Iterator
from datetime import UTC, datetime

from msgspec.structs import replace

from monok8s.cluster import checks, drain, loop
from monok8s.cluster.api import Api, ApiAway, ApiFailure
from monok8s.cluster.catalogs import Catalogs
from monok8s.cluster.home import Home
from monok8s.cluster.lease import Lease
from monok8s.model import crds, hop, metrics, names, rollout, selection
from monok8s.model.errors import Failure
from monok8s.model.nodes import Node, images_of, is_rolled_out
from monok8s.model.resources import Metadata, Progress, ProgressSpec, ProgressStatus, Step, Upgrade, UpgradePhase
from monok8s.model.world import Decision, World

log = logging.getLogger(__name__)


class Controller:
    def __init__(self, api: Api, identity: str) -> None:
        self._api, self._lease, self._catalogs = api, Lease(api, identity), Catalogs(api)
        self._home = Home(api, "controller")
        self._watching: tuple[int, datetime] | None = None
        self._heard: dict[str, tuple[ProgressStatus, datetime]] = {}
        # What it last saw, for as long as it leads.
        self._seen: tuple[list[Upgrade], World] | None = None

    def samples(self) -> Iterator[metrics.Sample]:
        seen = self._seen
        yield metrics.Sample("controller_leader", seen is not None)
        if seen:
            yield from metrics.of_cluster(seen[0], seen[1].nodes, seen[1].progress)

    def _tend_nodes(self, nodes: list[Node], progress: dict[str, Progress]) -> None:
        """Cordons follow from the steps, so none is left behind whatever became of the rollout."""
        for node in nodes:
            wanted = hop.wants_cordon(progress.get(node.name))
            if (wanted and not node.cordoned) or (node.cordoned_by_us and not wanted):
                self._api.set_cordon(node.name, cordoned=wanted)
            # `monok8s shutdown` cannot wait for the node to come back.
            if node.ready and node.drained_in_boot not in ("", node.boot_id) and not wanted:
                self._api.end_drain(node.name)
            # A kubelet may not change its own taints.
            if node.bootstrap_tainted and node.release:
                self._api.remove_taint(node.name, names.BOOTSTRAP_TAINT)
        for name in progress.keys() - {node.name for node in nodes}:
            self._api.delete_progress(name)

    def _look(self) -> World:
        nodes, progress, now = self._api.nodes(), self._api.all_progress(), datetime.now(UTC)
        self._tend_nodes(nodes, progress)
        if not self._watching or self._watching[0] != self._lease.term:
            self._watching = (self._lease.term, now)
        unchanged = {n: heard for n, heard in self._heard.items() if n in progress and progress[n].status == heard[0]}
        self._heard = {name: unchanged.get(name, (found.status, now)) for name, found in progress.items()}
        cordoned = [progress[node.name].spec for node in nodes if node.cordoned and node.name in progress]
        return World(
            now=now,
            watching_since=self._watching[1],
            nodes=tuple(nodes),
            progress=progress,
            heard={name: when for name, (_, when) in self._heard.items()},
            staying={
                spec.node_name: drain.evict_from(self._api, spec.node_name, datetime.fromisoformat(spec.step_began))
                for spec in cordoned
                if spec.step == Step.DRAIN
            },
        )

    def _decide(self, world: World, claim: selection.Claim) -> Decision:
        if claim.waits_for:
            return rollout.waiting(claim, claim.waits_for)
        upgrade, addons = claim.upgrade, self._api.addons()
        guests = sum(bool(node.guest_of) for node in world.nodes)
        checking = any(found.spec.step in (Step.CHECK_BEFORE, Step.CHECK_AFTER) for found in world.progress.values())
        own = replace(
            world,
            source=upgrade.reference,
            spec=upgrade.spec,
            catalog=self._catalogs.of(upgrade),
            ceded=claim.ceded,
            completed=upgrade.completed,
            findings=tuple(checks.findings(self._api, upgrade.spec.health_checks if checking else ())),
            addon_images=tuple(image for workload in addons for image in images_of(workload["spec"]["template"])),
            addons_rolled_out=all(is_rolled_out(addon, guests) for addon in addons),
        )
        return rollout.decide(own)

    def _tell(self, kind: str, about: Metadata, reason: str, message: str, *, warning: bool) -> None:
        log.info("%s %s: %s", kind, about.name, message)
        try:
            if about.namespace == self._api.namespace:
                self._api.record_event(kind, about, reason, message, warning=warning)
        except ApiFailure as failure:
            log.warning("the Event was lost: %s", failure)

    def _write(self, spec: ProgressSpec, earlier: Progress | None) -> None:
        if not earlier:
            self._api.create_progress(spec)
            return
        self._api.set_progress_spec(spec, earlier.metadata.resource_version)
        release = spec.path[0] if spec.path else spec.target
        message = spec.halt_reason or f"{earlier.spec.step} to {spec.step}" + (f", for {release}" if release else "")
        self._tell(crds.PROGRESS[0], earlier.metadata, spec.step, message, warning=spec.step == Step.HALT)

    def _report(self, claim: selection.Claim, decision: Decision, now: datetime) -> None:
        upgrade, status = claim.upgrade, rollout.status(claim, decision, now)
        if status == upgrade.status:
            return
        self._api.set_upgrade_status(upgrade.metadata, status)
        if (status.phase, status.reason) != (upgrade.status.phase, upgrade.status.reason):
            warning = status.phase in (UpgradePhase.STALLED, UpgradePhase.FAILED)
            self._tell(crds.UPGRADE[0], upgrade.metadata, status.reason, status.message, warning=warning)

    def _refuse_strays(self, upgrades: list[Upgrade], now: datetime) -> list[Upgrade]:
        """Whoever may write in some other namespace must not be able to reboot the nodes."""
        message = f"an OSUpgrade acts only in {self._api.namespace}; delete this one, and apply it there"
        for upgrade in upgrades:
            if upgrade.metadata.namespace != self._api.namespace:
                refusal = Decision(UpgradePhase.FAILED, "WrongNamespace", message)
                self._report(selection.Claim(upgrade, "", set(), None, {}), refusal, now)
        return [upgrade for upgrade in upgrades if upgrade.metadata.namespace == self._api.namespace]

    def _lead(self) -> float:
        self._home.require()
        upgrades, world = self._api.upgrades(), self._look()
        upgrades = self._refuse_strays(upgrades, world.now)
        self._seen = (upgrades, world)
        claims = selection.claims(upgrades, world.nodes, world.now)
        decisions = [self._decide(world, claim) for claim in claims]
        orphan = rollout.wind_down(world, [claim.upgrade.reference for claim in claims if not claim.waits_for])
        spec = orphan or next((decision.write for decision in decisions if decision.write), None)
        # Asked again, since a slow depot or drain may have outlasted the lease.
        if not self._lease.hold():
            return loop.IDLE
        if spec:
            self._write(spec, world.progress.get(spec.node_name))
        for claim, decision in zip(claims, decisions, strict=True):
            self._report(claim, decision, world.now)
        if spec:
            return 0
        return loop.BUSY if any(decision.phase is UpgradePhase.ROLLING_OUT for decision in decisions) else loop.IDLE

    def turn(self) -> float:
        try:
            if self._lease.hold():
                return self._lead()
        except ApiAway:
            self._watching = self._seen = None
            raise
        except Failure as failure:
            # An agent or the operator wrote in between, so the decision is made again.
            if isinstance(failure, ApiFailure) and failure.is_conflict:
                return 0
            self._seen = None
            raise
        self._seen = None
        return loop.IDLE
