"""The upgrade controller: watches the cluster, asks `rollout.decide` for the next change, and writes it."""

import logging
import threading
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from datetime import UTC, datetime
from http import HTTPStatus
from typing import Any

from msgspec.structs import replace

from monok8s.base.errors import Failure
from monok8s.cluster.approver import Approver
from monok8s.cluster.routes import TableWriter
from monok8s.kube import loop
from monok8s.kube.api import (
    ADDONS,
    COREDNS,
    NODES,
    UPGRADES,
    Api,
    ApiFailure,
    ApiUnavailable,
    Object,
    as_progress,
    as_upgrade,
)
from monok8s.kube.drain import Drain
from monok8s.kube.informer import Informer, key_of
from monok8s.kube.lease import Lease
from monok8s.model import crds, policy
from monok8s.model.nodes import Node, images_of, is_rolled_out
from monok8s.model.policy import CHECKED_KINDS, HealthCheck
from monok8s.model.resources import Metadata, Progress, ProgressSpec, Step, Upgrade, UpgradePhase
from monok8s.upgrade import coredns
from monok8s.upgrade.catalogs import Catalogs
from monok8s.upgrade.cordons import Cordons
from monok8s.upgrade.exclusion import ActiveNamespace
from monok8s.upgrade.rules import health, node_upgrade, rollout, selection
from monok8s.upgrade.rules.activity import Activity
from monok8s.upgrade.rules.state import ClusterState, Decision, Finding, Refusal, Seen
from monok8s.upgrade.rules.working_set import WorkingSet

log = logging.getLogger(__name__)


def _failed_checks(api: Api, checks: Iterable[HealthCheck]) -> Iterator[Finding]:
    """Yields the health checks that fail. One that cannot be evaluated counts as failed."""
    for check in checks:
        version = check.api_version or CHECKED_KINDS.get(check.kind, "v1")
        try:
            found = api.objects(version, check.kind, check.namespace or "default", check.name, check.selector.text)
            text = health.finding(check, found)
        except ApiFailure as failure:
            if not failure.code:
                raise
            text = f"{health.described(check)} cannot be read: {failure}"
            if failure.code == HTTPStatus.FORBIDDEN:
                text += f". Bind the ServiceAccount {api.namespace}/monok8s-controller to a role that lists it"
        if text:
            yield Finding(text, check.timeout)


class _Outdated(Exception):
    """Someone else has written or led since the cluster was read, so the decision must be made again."""


@contextmanager
def _unless_changed(mirror: Informer[Any], key: str, version: str) -> Iterator[None]:
    """Turns a write conflict into `_Outdated`, once the cache has caught up."""
    try:
        yield
    except ApiFailure as failure:
        if not failure.is_conflict:
            raise
        mirror.await_change(key, version)
        raise _Outdated from None


class Controller:
    is_awaited = True

    def __init__(self, api: Api, identity: str, *, network_policy: bool = True) -> None:
        self._api, self._lease, self._catalogs = api, Lease(api, identity), Catalogs(api)
        self._active, self.changed = ActiveNamespace(api, "controller"), threading.Event()
        self._nodes = Informer(api, NODES, Node.of, self.changed)
        self._progress = Informer(api, api.progresses, as_progress, self.changed)
        self._upgrades = Informer(api, UPGRADES, as_upgrade, self.changed, key=key_of)
        self._addons: list[Informer[Object]] = [Informer(api, listing, dict, self.changed) for listing in ADDONS]
        self._table = TableWriter(api, self.changed, network_policy=network_policy)
        self._cordons = Cordons(api, self._nodes, self._require_leader)
        self._approver = Approver(api, self.changed)
        # By the OSUpgrade's uid and generation.
        self._spreads: dict[tuple[str, int], coredns.DnsSpread] = {}
        # By node, and by when its drain began.
        self._drains: dict[tuple[str, str], Drain] = {}
        # The lease's term in which the caches were filled.
        self._term = 0
        self._watching_since: datetime | None = None
        self._activity, self._working = Activity(), WorkingSet()
        self._write_refused: Refusal | None = None
        # For the metrics: the last state that it read, while it leads.
        self.seen: Seen | None = None

    def _require_leader(self) -> None:
        """Renews the lease before a write: it may have expired during a slow request or a long idle time."""
        if not self._lease.hold() or self._lease.term != self._term:
            raise _Outdated
        self._active.require()

    def _forget_deleted_nodes(self, progress: Mapping[str, Progress]) -> None:
        for name in progress.keys() - self._nodes.read().keys():
            self._require_leader()
            self._api.delete_progress(name)
            self._progress.await_removal(name)

    def _pods_left(self, nodes: Mapping[str, Node], progress: Mapping[str, Progress]) -> dict[str, list[str]]:
        """Evicts pods from the draining nodes, and returns those that are still there, by node."""
        asked = [
            found.spec
            for found in progress.values()
            if found.spec.step == Step.DRAIN and node_upgrade.wants_cordon(found)
        ]
        cordoned = {name for name, node in nodes.items() if node.cordoned and len(nodes) > 1}
        chosen = {upgrade.reference: upgrade.spec.drain for upgrade in self._upgrades.read().values()}
        ways = {spec.node_name: chosen.get(spec.source_ref, policy.Drain()) for spec in asked}
        drained = cordoned - {name for name, way in ways.items() if way.skip}
        keys = [(spec.node_name, spec.step_began) for spec in asked if spec.node_name in drained]
        for key in self._drains.keys() - keys:
            self._drains.pop(key).mirror.drop()
        for key in keys - self._drains.keys():
            self._drains[key] = Drain(self._api, key[0], self.changed)
        if keys:
            self._require_leader()
        return {
            name: drain.staying(datetime.fromisoformat(began), ways[name].ignore_budgets)
            for (name, began), drain in self._drains.items()
        }

    def _keep_cordons(self, upgrades: Sequence[Upgrade], progress: Mapping[str, Progress]) -> None:
        seen, now = Seen(upgrades, self._nodes.read(), progress), datetime.now(UTC)
        self._cordons.reconcile(progress, now, self._working.hidden(seen, now))

    def _read_state(self, upgrades: list[Upgrade]) -> ClusterState:
        progress = self._progress.read()
        self._keep_cordons(upgrades, progress)
        self._forget_deleted_nodes(progress)
        self.seen, now = Seen(upgrades, self._nodes.read(), progress), datetime.now(UTC)
        nodes, progress, alike = self._working.narrowed(self.seen, now)
        self._watching_since = self._watching_since or now
        self._activity.update(progress, now)
        return ClusterState(
            now=now,
            watching_since=self._watching_since,
            nodes=tuple(sorted(nodes.values(), key=lambda node: node.name)),
            progress=dict(progress),
            alike=alike,
            heard=self._activity.heard,
            advanced=self._activity.advanced,
            cordon_refused=self._cordons.refused("cordon"),
            uncordon_refused=self._cordons.refused("uncordon"),
            staying=self._pods_left(nodes, progress),
        )

    def _decide(self, state: ClusterState, claim: selection.Claim) -> Decision:
        if claim.waits_for:
            return rollout.waiting(claim, claim.waits_for)
        upgrade, addons = claim.upgrade, [addon for mirror in self._addons for addon in mirror.read().values()]
        external_workers = sum(bool(node.external_stack) for node in state.nodes)
        checking = any(found.spec.step in (Step.CHECK_BEFORE, Step.CHECK_AFTER) for found in state.progress.values())
        key = (upgrade.metadata.uid, upgrade.metadata.generation)
        spread = self._spreads.get(key) or coredns.DnsSpread(self._api)
        own = replace(
            state,
            source=upgrade.reference,
            spec=upgrade.spec,
            catalog=self._catalogs.of(upgrade, in_outage=any(map(node_upgrade.wants_cordon, state.progress.values()))),
            ceded=claim.ceded,
            completed=upgrade.completed,
            findings=tuple(_failed_checks(self._api, upgrade.spec.health_checks if checking else ())),
            addon_images=tuple(image for workload in addons for image in images_of(workload["spec"]["template"])),
            addons_rolled_out=spread.is_moving or all(is_rolled_out(addon, external_workers) for addon in addons),
        )
        decision = rollout.decide(own)
        ending = decision.reason in ("Complete", "AddonsHeld") and not upgrade.completed
        if ending and not node_upgrade.hold(upgrade.spec, state.now):
            self._spreads = {key: spread} | {other: kept for other, kept in self._spreads.items() if kept.is_moving}
            if spread.step(self._addons[ADDONS.index(COREDNS)].read().values(), state.nodes, self._require_leader):
                return decision._replace(phase=UpgradePhase.ROLLING_OUT, reason="Addons", message=coredns.MESSAGE)
        return decision

    def _record_event(self, kind: str, about: Metadata, reason: str, message: str, *, warning: bool) -> None:
        log.info("%s %s: %s", kind, about.name, message)
        try:
            if about.namespace == self._api.namespace:
                self._api.record_event(kind, about, reason, message, warning=warning)
        except ApiFailure as failure:
            log.warning("could not record the Event: %s", failure)

    def _write(self, spec: ProgressSpec, earlier: Progress | None) -> None:
        self._require_leader()
        with _unless_changed(self._progress, spec.node_name, earlier.metadata.resource_version if earlier else ""):
            if not earlier:
                self._progress.wrote(self._api.create_progress(spec))
                return
            self._progress.wrote(self._api.set_progress_spec(spec, earlier.metadata.resource_version))
        # Uncordon first, so that the node does not wait for an Event or a status.
        if node_upgrade.wants_cordon(earlier) and self.seen:
            self._keep_cordons(self.seen.upgrades, self._progress.read())
        if earlier.spec.step == Step.ADDONS:
            # The agent's report of the change may arrive before the add-ons' own watch events.
            for mirror in self._addons:
                mirror.drop()
        release = spec.path[0] if spec.path else spec.target
        message = spec.halt_reason or f"{earlier.spec.step} to {spec.step}" + (f", for {release}" if release else "")
        self._record_event(crds.PROGRESS[0], earlier.metadata, spec.step, message, warning=spec.step == Step.HALT)

    def _try_write(self, spec: ProgressSpec | None, state: ClusterState) -> Refusal | None:
        earlier, self._write_refused = self._write_refused, None
        try:
            if spec:
                self._write(spec, state.progress.get(spec.node_name))
        except ApiFailure as failure:
            if not failure.is_refusal:
                raise
            self._write_refused = Refusal(str(failure), earlier.since if earlier else state.now)
        return self._write_refused

    def _report(self, claim: selection.Claim, decision: Decision, now: datetime) -> None:
        upgrade, status = claim.upgrade, rollout.status(claim, decision, now)
        if status == upgrade.status:
            return
        self._require_leader()
        about = upgrade.metadata
        with _unless_changed(self._upgrades, f"{about.namespace}/{about.name}", about.resource_version):
            self._upgrades.wrote(self._api.set_upgrade_status(about, status))
        if (status.phase, status.reason) != (upgrade.status.phase, upgrade.status.reason):
            warning = status.phase in (UpgradePhase.STALLED, UpgradePhase.FAILED)
            self._record_event(crds.UPGRADE[0], upgrade.metadata, status.reason, status.message, warning=warning)

    def _refuse_other_namespaces(self, upgrades: list[Upgrade], now: datetime) -> list[Upgrade]:
        """Fails the OSUpgrades of other namespaces, whose users must not reboot nodes. Returns the rest."""
        message = f"an OSUpgrade acts only in {self._api.namespace}; delete this one, and apply it there"
        for upgrade in upgrades:
            if upgrade.metadata.namespace != self._api.namespace:
                refusal = Decision(UpgradePhase.FAILED, "WrongNamespace", message)
                self._report(selection.Claim(upgrade, "", set(), None, {}), refusal, now)
        return [upgrade for upgrade in upgrades if upgrade.metadata.namespace == self._api.namespace]

    def _reconcile(self) -> float:
        if self._term != self._lease.term or not self.seen:
            self._active.require()
        if self._term != self._lease.term:
            self.close()
            self._term, self._watching_since = self._lease.term, None
        upgrades = self._refuse_other_namespaces(list(self._upgrades.read().values()), datetime.now(UTC))
        state = self._read_state(upgrades)
        claims = selection.claims(upgrades, state.nodes, state.now)
        decisions = [self._decide(state, claim) for claim in claims]
        orphan = rollout.wind_down(state, [claim.upgrade.reference for claim in claims if not claim.waits_for])
        spec = orphan or next((decision.write for decision in decisions if decision.write), None)
        refusal = self._try_write(spec, state)
        for claim, decision in zip(claims, decisions, strict=True):
            if spec and refusal and decision.write:
                action = f"write the {crds.PROGRESS[0]} {spec.node_name}"
                refused = replace(state, spec=claim.upgrade.spec).refused(action, refusal)
                decision = refused._replace(resolved=decision.resolved, upgraded=decision.upgraded)
            self._report(claim, decision, state.now)
        self._table.reconcile(self._nodes.read(), self._require_leader)
        self._approver.reconcile(self._nodes.read(), self._require_leader)
        if spec and not refusal:
            return 0
        phases = {decision.phase for decision in decisions}
        busy = UpgradePhase.ROLLING_OUT in phases or any(found.in_flight for found in state.progress.values())
        if busy or UpgradePhase.STALLED in phases:
            # A new leader would count every timeout from its start.
            self._require_leader()
        waiting = phases - {UpgradePhase.SUCCEEDED} or self._cordons.has_refusals
        longest = loop.BUSY if busy else loop.IDLE if waiting else loop.QUIET
        read = self._addons if any(not claim.waits_for for claim in claims) else []
        return loop.pause(longest, [self._nodes, self._progress, self._upgrades, *read])

    def turn(self) -> float:
        """Reconciles once if this controller leads. Returns the seconds until the next pass."""
        try:
            if self._lease.is_ours or self._lease.hold():
                return self._reconcile()
        except _Outdated:
            return 0
        except Failure as failure:
            # A write may have arrived all the same.
            self.close()
            if isinstance(failure, ApiFailure) and failure.is_conflict:
                return 0
            if isinstance(failure, ApiUnavailable) and not failure.is_refusal:
                self._watching_since = None
            self.seen = None
            raise
        self.close()
        self.seen = None
        return loop.IDLE

    def close(self) -> None:
        mirrors: list[Informer[Any]] = [self._nodes, self._progress, self._upgrades, self._table.mirror, *self._addons]
        mirrors.append(self._approver.mirror)
        for mirror in mirrors + [drain.mirror for drain in self._drains.values()]:
            mirror.drop()
