"""Reads the cluster, lets `rollout.decide` choose, and writes the result."""

import logging
from datetime import UTC, datetime
from urllib.parse import urljoin

import msgspec
from msgspec.structs import replace

from monok8s.cluster import drain, loop
from monok8s.cluster.api import Api, Object
from monok8s.host import transfer
from monok8s.model import names, rollout
from monok8s.model.errors import Failure
from monok8s.model.nodes import Node
from monok8s.model.release import Catalog, parse_catalog
from monok8s.model.resources import CatalogSource, Progress, SourceRef, Step, UpgradePhase, UpgradeSpec, UpgradeStatus

log = logging.getLogger(__name__)


def _read_catalog(api: Api, source: CatalogSource) -> Catalog:
    if sum(map(bool, (source.url, source.inline, source.config_map_ref))) != 1:
        raise Failure("spec.catalog needs exactly one of url, inline and configMapRef")
    if source.config_map_ref:
        values = list((api.config_map(source.config_map_ref) or {}).values())
        if len(values) != 1:
            raise Failure(f"there is no ConfigMap {names.NAMESPACE}/{source.config_map_ref} with exactly one value")
        return parse_catalog(values[0].encode())
    catalog = parse_catalog(transfer.fetch(source.url) if source.url else source.inline.encode())
    return Catalog(releases=tuple(replace(entry, url=urljoin(source.url, entry.url)) for entry in catalog.releases))


class Controller:
    def __init__(self, api: Api) -> None:
        self._api = api

    def _tend_nodes(self, nodes: list[Node], progress: dict[str, Progress]) -> None:
        """Cordons follow from the steps, so none is left behind whatever became of the rollout."""
        for node in nodes:
            wanted = rollout.wants_cordon(progress.get(node.name))
            if (wanted and not node.cordoned) or (node.cordoned_by_us and not wanted):
                self._api.set_cordon(node.name, cordoned=wanted)
            # A kubelet may not change its own taints.
            if node.bootstrap_tainted and node.release:
                self._api.remove_taint(node.name, names.BOOTSTRAP_TAINT)
        for name in progress.keys() - {node.name for node in nodes}:
            self._api.delete_progress(name)

    def _decide(self, upgrade: Object, nodes: list[Node], progress: dict[str, Progress]) -> rollout.Decision:
        spec = msgspec.convert(upgrade["spec"], UpgradeSpec)
        catalog: Catalog | str
        try:
            catalog = _read_catalog(self._api, spec.catalog)
        except (Failure, ValueError) as failure:
            catalog = str(failure)
        draining = [
            n.name for n in nodes if n.cordoned and n.name in progress and progress[n.name].spec.step == Step.DRAIN
        ]
        status = upgrade.get("status", {})
        # Once the add-ons have moved, their health is no longer the rollout's concern.
        settled = status.get("phase") == UpgradePhase.SUCCEEDED and (
            status.get("observedGeneration") == upgrade["metadata"]["generation"]
        )
        world = rollout.World(
            now=datetime.now(UTC),
            source=SourceRef(name=upgrade["metadata"]["name"], namespace=names.NAMESPACE),
            spec=spec,
            catalog=catalog,
            nodes=tuple(nodes),
            progress=progress,
            staying={
                name: drain.evict_from(self._api, name, rollout.drain_began(progress[name].spec)) for name in draining
            },
            addons_rolled_out=settled or self._api.addons_rolled_out(),
        )
        return rollout.decide(world)

    def _report(self, upgrade: Object, decision: rollout.Decision) -> None:
        # The generation goes with the phase in one write, or an old success would pass for the new one.
        status = UpgradeStatus(
            phase=decision.phase,
            resolved_version=decision.resolved,
            reason=decision.reason,
            message=decision.message,
            observed_generation=upgrade["metadata"]["generation"],
        )
        if status != msgspec.convert(upgrade.get("status", {}), UpgradeStatus):
            log.info("%s: %s: %s", upgrade["metadata"]["name"], status.phase, status.message)
            self._api.set_upgrade_status(upgrade["metadata"]["name"], status)

    def turn(self) -> float:
        upgrades, nodes, progress = self._api.upgrades(), self._api.nodes(), self._api.all_progress()
        self._tend_nodes(nodes, progress)
        if not upgrades:
            if spec := rollout.wind_down(nodes, progress):
                self._api.set_progress_spec(spec)
            return loop.IDLE
        first, *later = upgrades
        decision = self._decide(first, nodes, progress)
        if spec := decision.write:
            (self._api.set_progress_spec if spec.node_name in progress else self._api.create_progress)(spec)
        self._report(first, decision)
        for upgrade in later:
            message = f"the older OSUpgrade {first['metadata']['name']} holds the nodes; change or delete that one"
            self._report(upgrade, rollout.Decision(UpgradePhase.PENDING, "Waiting", message))
        if decision.write:
            return 0
        return loop.BUSY if decision.phase is UpgradePhase.ROLLING_OUT else loop.IDLE
