"""The controller's decision: from the cluster as it is to the next change. It keeps nothing between calls."""

from collections.abc import Collection, Iterator
from datetime import datetime
from itertools import takewhile

from msgspec.structs import replace

from monok8s.base.errors import Failure
from monok8s.cluster.rules import cni
from monok8s.model import conditions
from monok8s.model.nodes import Node
from monok8s.model.policy import duration
from monok8s.model.resources import HOP_STEPS, ProgressSpec, SourceRef, Step, UpgradePhase, UpgradeStatus
from monok8s.model.versions import ReleaseId
from monok8s.release.rules.manifest import Catalog
from monok8s.upgrade.rules import addons, health, node_upgrade, selection, window
from monok8s.upgrade.rules.node_upgrade import hold as hold
from monok8s.upgrade.rules.plan import Hop, plan
from monok8s.upgrade.rules.state import Decision, NoCatalog, World, rolling

_LONGEST_HEARTBEAT = 60


def _after_halt(world: World, spec: ProgressSpec, target: ReleaseId) -> Decision:
    name = spec.node_name
    if spec.target != str(target):
        cleared = ProgressSpec(node_name=name, source_ref=world.source, retry_nonce=spec.retry_nonce)
        return rolling("Replanning", f"leaving the failure of {name} behind", world.asking(cleared, Step.IDLE))
    reached = spec.halted_in == Step.CHECK_AFTER
    if spec.attempt_nonce == spec.retry_nonce:
        outcome = "has reached" if reached else "did not reach"
        message = f"{name} {outcome} {spec.path[0]}: {spec.halt_reason}"
        if refusal := world.uncordon_refused.get(name):
            message += f". It is still cordoned: {refusal.text}"
        return Decision(UpgradePhase.FAILED, "HopFailed", message)
    again = world.asking(
        spec,
        Step.CHECK_AFTER if reached else Step.IDLE,
        source_ref=world.source,
        path=spec.path if reached else (),
        attempt=spec.attempt if reached else "",
        attempt_nonce=spec.retry_nonce,
        retries=spec.retries + 1,
        interrupted="",
        halted_in="",
        halt_reason="",
    )
    return rolling("Retrying", f"trying {name} again", again)


def _staging(world: World, node: Node, path: list[ReleaseId], bundle_url: str) -> Decision:
    spec, target = world.progress[node.name].spec, str(path[-1])
    on_the_way = spec.target == target
    last = tuple(release for release in spec.path[:1] if release == str(node.release))
    staging = world.asking(
        spec,
        Step.STAGE,
        source_ref=world.source,
        target=target,
        passed=(*spec.passed, *last) if on_the_way else (),
        path=tuple(map(str, path)),
        bundle_url=bundle_url,
        flash_profile=world.spec.flash_profile,
        keep_images=world.addon_images,
        started_at=(on_the_way and spec.started_at) or conditions.stamp(world.now),
        attempt=conditions.precise_stamp(world.now),
        attempt_nonce=spec.retry_nonce,
        retries=spec.retries if on_the_way else 0,
        interrupted=spec.interrupted if on_the_way else "",
        heartbeat=min(int(duration(world.spec.timeouts.silence).total_seconds()) // 3, _LONGEST_HEARTBEAT),
    )
    return rolling("Staging", f"staging {node.name} to {path[0]}", staging)


def _begin(world: World, hops: list[Hop], selected: set[str], catalog: Catalog) -> Decision:
    nodes = {node.name: node for node in world.nodes}
    # Every bundle is looked up before the first node moves.
    bundles = dict.fromkeys((h.to, nodes[h.node].board) for h in hops)
    urls = {bundle: catalog.bundle_url(*bundle) for bundle in bundles}
    if held := hold(world.spec, world.now):
        return held
    # Workers may overtake each other, but never a control plane.
    turn = list(takewhile(lambda h: not nodes[h.node].control_plane, hops)) or hops[:1]
    waiting = rolling("WaitingForTurn", f"waiting for the hop of {hops[0].node}")
    # What holds up one Ready worker holds up all, and asking for each would cost the square of the fleet.
    held_up: dict[str, Decision | None] = {}
    for name in sorted({h.node for h in turn if not world.progress[h.node].in_flight}):
        case = "" if nodes[name].ready and not nodes[name].control_plane else name
        if case not in held_up:
            held_up[case] = node_upgrade.held_up(world, nodes[name], selected, HOP_STEPS)
        if blocked := held_up[case]:
            waiting = blocked
        else:
            own = [h for h in hops if h.node == name]
            return _staging(world, nodes[name], [h.to for h in own], urls[own[0].to, nodes[name].board])
    return waiting


def _end(world: World, selected: set[str], target: ReleaseId) -> Decision:
    if world.ceded:
        taken = f"{', '.join(sorted(set(world.ceded.values())))} has taken over {', '.join(sorted(world.ceded))}"
        return Decision(UpgradePhase.SUCCEEDED, "Superseded", f"the later OSUpgrade {taken}")
    if not world.completed and (down := [node for node in world.nodes if node.name in selected and not node.ready]):
        return world.down(down)
    behind = sorted(node.name for node in world.nodes if node.release not in (None, target))
    # The add-ons are the cluster's owner's to move.
    if selection.guest_stack(world.spec, world.nodes):
        message = f"left out: {', '.join(behind)}" if behind else f"every worker of the stack runs {target}"
        return Decision(UpgradePhase.SUCCEEDED, "Complete", message)
    if behind:
        message = f"left out: {', '.join(behind)}. kube-proxy and CoreDNS stay until every node runs {target}"
        return Decision(UpgradePhase.SUCCEEDED, "AddonsHeld", message)
    complete = Decision(UpgradePhase.SUCCEEDED, "Complete", f"every node runs {target}")
    return addons.next_move(world, target, hold(world.spec, world.now)) or complete


def _next(world: World, chosen: set[str], selected: set[str], catalog: Catalog, target: ReleaseId) -> Decision:
    if not chosen and not world.ceded:
        return Decision(UpgradePhase.PENDING, "NoNodes", "no node is selected; check `nodeSelector`")
    if new := min(chosen - world.progress.keys(), default=None):
        return rolling("Planning", f"adding {new}", ProgressSpec(node_name=new, source_ref=world.source))
    # Also those that are skipped: a release that has taken one node down must not go on to the next.
    halted = [world.progress[name].spec for name in sorted(chosen) if world.progress[name].spec.step == Step.HALT]
    if outcomes := [_after_halt(world, spec, target) for spec in halted]:
        return next((outcome for outcome in outcomes if outcome.write), outcomes[0])
    if not world.completed and (notice := cni.notice(node for node in world.nodes if node.name in selected)):
        return Decision(UpgradePhase.HELD, "NoNetwork", notice)
    if not world.completed and (cordoned := world.still_cordoned()):
        return cordoned
    leaders = [name for name, progress in world.progress.items() if progress.status.etcd_leader]
    # Skew is about every node, also those without an agent.
    hops = plan(world.nodes, selected, target, catalog.ids, etcd_leaders=leaders)
    if hops:
        return _begin(world, hops, selected, catalog)
    if busy := min((name for name in chosen if world.progress[name].in_flight), default=None):
        return rolling("WaitingForTurn", f"waiting for the hop of {busy}")
    return _end(world, selected, target)


def _planned(world: World, chosen: set[str], selected: set[str]) -> tuple[ReleaseId | None, Decision]:
    if isinstance(world.catalog, NoCatalog):
        if world.catalog.may_return:
            return None, Decision(UpgradePhase.PENDING, "NoCatalog", world.catalog.cause)
        return None, Decision(UpgradePhase.FAILED, "BadCatalog", world.catalog.cause)
    target, reason = None, "BadSpec"
    try:
        window.zone(world.spec.window.time_zone)
        for check in world.spec.health_checks:
            health.validate(check)
        reason = "NoPlan"
        target = world.catalog.resolve(world.spec.desired_version)
        return target, _next(world, chosen, selected, world.catalog, target)
    except Failure as failure:
        return target, Decision(UpgradePhase.FAILED, reason, str(failure))


def _in_flight(world: World) -> Iterator[tuple[Node, ProgressSpec]]:
    for node in sorted(world.nodes, key=lambda node: node.name):
        if (progress := world.progress.get(node.name)) and progress.in_flight:
            yield node, progress.spec


def _merged(planned: Decision, hops: list[Decision]) -> Decision:
    if not hops:
        return planned
    writes = [decision.write for decision in (*hops, planned) if decision.write]
    # A halt goes first, or another node could be told to boot a release that is known to fail.
    write = min(writes, key=lambda spec: spec.step != Step.HALT, default=None)
    if planned.phase is UpgradePhase.FAILED:
        return planned._replace(write=write)
    told = [decision for decision in hops if decision.phase is UpgradePhase.STALLED] or hops
    return told[0]._replace(message="; ".join(dict.fromkeys(decision.message for decision in told)), write=write)


def decide(world: World) -> Decision:
    world = replace(world, nodes=tuple(selection.seen_by(world.spec, world.nodes)))
    chosen = selection.chosen(world.spec, world.nodes) - world.ceded.keys()
    steps = {name: world.progress[name].spec.step for name in chosen & world.progress.keys()}
    # A node that is down because it was told to boot is not left out.
    selected = chosen - {name for name in selection.skipped(world.spec, world.nodes) if steps.get(name) != Step.BOOT}
    target, planned = _planned(world, chosen, selected)

    def wanted(spec: ProgressSpec) -> bool:
        # A catalog that is briefly away ends no hop.
        same_target = planned.phase is UpgradePhase.PENDING or spec.target == str(target)
        stopped = planned.phase is UpgradePhase.FAILED or Step.HALT in steps.values()
        return same_target and not stopped and spec.node_name in selected

    own = [(node, spec) for node, spec in _in_flight(world) if spec.source_ref == world.source]
    decision = _merged(
        planned, [node_upgrade.advance(world, node, selected, wanted=wanted(spec)) for node, spec in own]
    )
    done = sum(node.name in chosen and node.release == target for node in world.nodes)
    return decision._replace(resolved=str(target or ""), upgraded=f"{done}/{len(chosen)}")


def wind_down(world: World, acting: Collection[SourceRef]) -> ProgressSpec | None:
    """For hops whose OSUpgrade is gone, or has to wait."""
    orphans = (node for node, spec in _in_flight(world) if spec.source_ref not in acting)
    return next(filter(None, (node_upgrade.advance(world, node, (), wanted=False).write for node in orphans)), None)


def waiting(claim: selection.Claim, earlier: selection.Claim) -> Decision:
    """It is as stuck as the one that it waits for."""
    phase = earlier.upgrade.status.phase
    own: dict[str, UpgradePhase] = {
        UpgradePhase.HELD: UpgradePhase.HELD,
        UpgradePhase.STALLED: UpgradePhase.STALLED,
        UpgradePhase.FAILED: UpgradePhase.STALLED,
    }
    message = (
        f"waiting for the earlier OSUpgrade {earlier.upgrade.name}, which is {phase or UpgradePhase.PENDING} and also "
        f"selects {', '.join(sorted(claim.nodes & earlier.nodes))}; let it finish, or delete it"
    )
    return Decision(own.get(phase, UpgradePhase.PENDING), "Waiting", message)


def status(claim: selection.Claim, decision: Decision, now: datetime) -> UpgradeStatus:
    upgrade, phase = claim.upgrade, decision.phase
    earlier, generation = upgrade.status, upgrade.metadata.generation
    truths = {
        "Complete": phase is UpgradePhase.SUCCEEDED,
        "Progressing": phase is UpgradePhase.ROLLING_OUT,
        "Degraded": phase in (UpgradePhase.STALLED, UpgradePhase.FAILED),
    }
    just_completed = conditions.stamp(now) if truths["Complete"] else ""
    # The generation goes with the phase in one write, or an old success would pass for the new one.
    return UpgradeStatus(
        phase=phase,
        resolved_version=decision.resolved,
        reason=decision.reason,
        message=decision.message,
        upgraded=decision.upgraded,
        observed_generation=generation,
        started_at=claim.started_at,
        completed_at=earlier.completed_at if upgrade.completed else just_completed,
        conditions=conditions.updated(earlier.conditions, truths, decision.reason, decision.message, now, generation),
    )
