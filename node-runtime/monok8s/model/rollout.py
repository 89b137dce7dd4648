"""The controller's decision: from the cluster as it is to the next changes. It keeps nothing between calls."""

from datetime import datetime, timedelta
from typing import NamedTuple

from msgspec.structs import replace

from monok8s.model import names
from monok8s.model.documents import Record
from monok8s.model.errors import Failure
from monok8s.model.nodes import Node
from monok8s.model.plan import plan
from monok8s.model.release import Catalog
from monok8s.model.resources import Phase, Progress, ProgressSpec, SourceRef, Step, UpgradePhase, UpgradeSpec
from monok8s.model.versions import ReleaseId

DRAIN_TIME = timedelta(minutes=5)
_IN_FLIGHT = (Step.STAGE, Step.DRAIN, Step.BOOT)


class World(Record, frozen=True, kw_only=True):
    now: datetime
    source: SourceRef
    spec: UpgradeSpec
    # With absolute URLs, or why there is none.
    catalog: Catalog | str
    nodes: tuple[Node, ...]
    progress: dict[str, Progress] = {}
    # For each draining node, the pods that have still to leave, each with what holds it.
    staying: dict[str, list[str]] = {}
    addons_rolled_out: bool = True


class Decision(NamedTuple):
    phase: UpgradePhase
    reason: str
    message: str
    resolved: str = ""
    # One write at most, so that a controller which dies leaves no half of a change.
    write: ProgressSpec | None = None


def wants_cordon(progress: Progress | None) -> bool:
    return progress is not None and progress.spec.step in (Step.DRAIN, Step.BOOT)


def drain_began(spec: ProgressSpec) -> datetime:
    return datetime.fromisoformat(spec.drain_deadline) - DRAIN_TIME


def _rolling(reason: str, message: str, write: ProgressSpec | None = None) -> Decision:
    return Decision(UpgradePhase.ROLLING_OUT, reason, message, write=write)


def _halt(spec: ProgressSpec, reason: str) -> Decision:
    return _rolling("Halting", f"{spec.node_name}: {reason}", replace(spec, step=Step.HALT, halt_reason=reason))


def _awaited(world: World, node: Node) -> Decision | None:
    """A control plane also waits for the others, since etcd may have no member to spare."""
    for other in world.nodes:
        if not other.ready and (other is node or (other.control_plane and node.control_plane)):
            return _rolling("WaitingForNode", f"waiting for {other.name}, which is not Ready")
    return None


def _let_go(node: Node, progress: Progress) -> Decision:
    """For a hop that the controller no longer drives: it has failed, is the host's to end, or is not wanted."""
    spec, hop = progress.spec, f"{node.name} to {progress.spec.path[0]}"
    if progress.phase == Phase.FAILED:
        return _halt(spec, progress.status.failure_reason)
    if spec.step == Step.BOOT:
        done = progress.phase == Phase.SUCCEEDED and node.ready and node.runs(ReleaseId.parse(spec.path[0]))
        return _rolling("Booting", f"booting {hop}", replace(spec, step=Step.IDLE) if done else None)
    return _rolling("Replanning", f"{hop} is no longer wanted", replace(spec, step=Step.IDLE, path=(), attempt=""))


def _advance(world: World, node: Node, progress: Progress, *, still_wanted: bool) -> Decision:
    spec, hop = progress.spec, f"{node.name} to {progress.spec.path[0]}"
    if progress.phase == Phase.FAILED or spec.step == Step.BOOT or not still_wanted:
        return _let_go(node, progress)
    if spec.step == Step.STAGE:
        if waiting := _awaited(world, node):
            return waiting
        drain = replace(spec, step=Step.DRAIN, drain_deadline=(world.now + DRAIN_TIME).isoformat())
        return _rolling("Staging", f"staging {hop}", drain if progress.phase == Phase.STAGED else None)
    staying = world.staying.get(node.name)
    if node.cordoned and staying == []:
        return _rolling("Booting", f"booting {hop}", replace(spec, step=Step.BOOT))
    if staying and world.now > datetime.fromisoformat(spec.drain_deadline):
        return _halt(spec, f"the drain did not end in {DRAIN_TIME.seconds // 60} minutes: {'; '.join(staying)}")
    return _rolling("Draining", f"draining {node.name}")


def _addons(world: World, nodes: list[Node], target: ReleaseId) -> Decision:
    if behind := sorted(node.name for node in world.nodes if node.release not in (None, target)):
        message = f"kube-proxy and CoreDNS stay as they are until {', '.join(behind)} run {target} too"
        return Decision(UpgradePhase.SUCCEEDED, "AddonsHeld", message)
    planes = [world.progress[node.name] for node in nodes if node.control_plane and node.name in world.progress]
    # Each knows only what it applied itself, so after a step back one may name the target that another has replaced.
    appliers = [plane for plane in planes if plane.status.addons_version] or planes[:1]
    if plane := next((plane for plane in appliers if plane.status.addons_version != str(target)), None):
        if not plane.status.phase:
            return _rolling("WaitingForAgent", f"waiting for the agent on {plane.spec.node_name}")
        asked = replace(plane.spec, step=Step.ADDONS, target=str(target))
        return _rolling("Addons", "moving kube-proxy and CoreDNS", asked if asked != plane.spec else None)
    for plane in planes:
        if plane.spec.step == Step.ADDONS:
            return _rolling("Addons", "moving kube-proxy and CoreDNS", replace(plane.spec, step=Step.IDLE))
    if not world.addons_rolled_out:
        return _rolling("Addons", "waiting for the pods of kube-proxy and CoreDNS")
    return Decision(UpgradePhase.SUCCEEDED, "Complete", f"every node runs {target}")


def _begin(world: World, nodes: list[Node], selected: set[str], catalog: Catalog, target: ReleaseId) -> Decision:
    for name in sorted(selected):
        if name not in world.progress:
            return _rolling("Planning", f"adding {name}", ProgressSpec(node_name=name, source_ref=world.source))
        spec = world.progress[name].spec
        if spec.step == Step.HALT:
            if (spec.target, spec.attempt_nonce) == (str(target), spec.retry_nonce):
                return Decision(
                    UpgradePhase.FAILED, "HopFailed", f"{name} did not reach {spec.path[0]}: {spec.halt_reason}"
                )
            cleared = replace(spec, step=Step.IDLE, path=(), attempt="", halt_reason="")
            return _rolling("Replanning", f"leaving the failure of {name} behind", cleared)
    # Skew is about every node, also those without an agent.
    hops = plan(world.nodes, selected, target, catalog.ids)
    by_name = {node.name: node for node in nodes}
    # Every bundle is looked up before the first node moves.
    urls = [catalog.entry(hop.to, by_name[hop.node].labels.get(names.BOARD_LABEL, "")).url for hop in hops]
    if not hops:
        return _addons(world, nodes, target)
    node = by_name[hops[0].node]
    if waiting := _awaited(world, node):
        return waiting
    spec = world.progress[node.name].spec
    staging = replace(
        spec,
        source_ref=world.source,
        step=Step.STAGE,
        target=str(target),
        path=tuple(str(hop.to) for hop in hops if hop.node == node.name),
        bundle_url=urls[0],
        attempt=world.now.isoformat(),
        attempt_nonce=spec.retry_nonce,
    )
    return _rolling("Staging", f"staging {node.name} to {hops[0].to}", staging)


def decide(world: World) -> Decision:
    nodes = sorted((node for node in world.nodes if node.managed and node.release), key=lambda node: node.name)
    selected = {node.name for node in nodes if world.spec.node_selector.matches(node.labels)}
    target = None
    if isinstance(world.catalog, str):
        decision = Decision(UpgradePhase.PENDING, "NoCatalog", world.catalog)
    else:
        try:
            target = world.catalog.resolve(world.spec.desired_version)
            decision = Decision(UpgradePhase.PENDING, "NoNodes", "no node is selected")
            if selected:
                decision = _begin(world, nodes, selected, world.catalog, target)
        except Failure as failure:
            decision = Decision(UpgradePhase.FAILED, "NoPlan", str(failure))
    # A hop in flight comes before anything new. A catalog that is briefly away does not end it.
    for node in nodes:
        if (progress := world.progress.get(node.name)) and progress.spec.step in _IN_FLIGHT:
            same_target = isinstance(world.catalog, str) or progress.spec.target == str(target)
            decision = _advance(world, node, progress, still_wanted=same_target and node.name in selected)
            break
    return decision._replace(resolved=str(target or ""))


def wind_down(nodes: list[Node], progress: dict[str, Progress]) -> ProgressSpec | None:
    """With no OSUpgrade left, a hop that has been told to boot ends by itself, and any other is called off."""
    for node in nodes:
        if (hop := progress.get(node.name)) and hop.spec.step in _IN_FLIGHT:
            return _let_go(node, hop).write
    return None
