"""Decides the next change of a rollout from the cluster's state. It keeps nothing between calls."""

from collections.abc import Collection, Iterator
from datetime import datetime
from itertools import takewhile

from msgspec.structs import replace

from monok8s.base.errors import Failure
from monok8s.cluster.rules import cni
from monok8s.model import conditions
from monok8s.model.nodes import Node
from monok8s.model.policy import duration
from monok8s.model.resources import ProgressSpec, SourceRef, Step, UpgradePhase, UpgradeStatus
from monok8s.model.versions import ReleaseId
from monok8s.release.rules.manifest import Catalog
from monok8s.upgrade.rules import addons, health, node_upgrade, selection, window
from monok8s.upgrade.rules.node_upgrade import hold as hold
from monok8s.upgrade.rules.plan import NodeUpgrade, plan
from monok8s.upgrade.rules.state import ClusterState, Decision, NoCatalog, rolling

_LONGEST_HEARTBEAT = 60


def _after_halt(state: ClusterState, spec: ProgressSpec, target: ReleaseId) -> Decision:
    """Keeps a failed node halted, unless the target or its `retryNonce` has changed."""
    name = spec.node_name
    if spec.target != str(target):
        cleared = ProgressSpec(node_name=name, source_ref=state.source, retry_nonce=spec.retry_nonce)
        return rolling(
            "Replanning",
            f"clearing the failure of {name}, since the target has changed",
            state.asking(cleared, Step.IDLE),
        )
    reached = spec.halted_in == Step.CHECK_AFTER
    if spec.attempt_nonce == spec.retry_nonce:
        outcome = "has reached" if reached else "did not reach"
        message = f"{name} {outcome} {spec.path[0]}: {spec.halt_reason}"
        if refusal := state.uncordon_refused.get(name):
            message += f". It is still cordoned: {refusal.text}"
        return Decision(UpgradePhase.FAILED, "HopFailed", message)
    again = state.asking(
        spec,
        Step.CHECK_AFTER if reached else Step.IDLE,
        source_ref=state.source,
        path=spec.path if reached else (),
        attempt=spec.attempt if reached else "",
        attempt_nonce=spec.retry_nonce,
        retries=spec.retries + 1,
        interrupted="",
        halted_in="",
        halt_reason="",
    )
    return rolling("Retrying", f"trying {name} again", again)


def _staging(state: ClusterState, node: Node, path: list[ReleaseId], bundle_url: str) -> Decision:
    """Asks a node to stage the first release of its path."""
    spec, target = state.progress[node.name].spec, str(path[-1])
    on_the_way = spec.target == target
    last = tuple(release for release in spec.path[:1] if release == str(node.release))
    staging = state.asking(
        spec,
        Step.STAGE,
        source_ref=state.source,
        target=target,
        passed=(*spec.passed, *last) if on_the_way else (),
        path=tuple(map(str, path)),
        bundle_url=bundle_url,
        flash_profile=state.spec.flash_profile,
        keep_images=state.addon_images,
        started_at=(on_the_way and spec.started_at) or conditions.stamp(state.now),
        attempt=conditions.precise_stamp(state.now),
        attempt_nonce=spec.retry_nonce,
        retries=spec.retries if on_the_way else 0,
        interrupted=spec.interrupted if on_the_way else "",
        heartbeat=min(int(duration(state.spec.timeouts.silence).total_seconds()) // 3, _LONGEST_HEARTBEAT),
    )
    return rolling("Staging", f"staging {node.name} to {path[0]}", staging)


def _begin(
    state: ClusterState, upgrades: list[NodeUpgrade], selected: set[str], catalog: Catalog, target: ReleaseId
) -> Decision:
    """Starts the next node upgrade of the plan, or says what it waits for."""
    nodes = {node.name: node for node in state.nodes}
    # Every bundle is looked up before the first node moves.
    bundles = dict.fromkeys((u.to, nodes[u.node].board) for u in upgrades)
    urls = {bundle: catalog.bundle_url(*bundle) for bundle in bundles}
    if held := hold(state.spec, state.now):
        return held
    # Workers may overtake each other, but never a control plane.
    eligible = list(takewhile(lambda u: not nodes[u.node].control_plane, upgrades)) or upgrades[:1]
    waiting = rolling("WaitingForTurn", f"waiting for the upgrade of {upgrades[0].node}")
    # What holds up one Ready worker holds up all, and asking for each would cost the square of the fleet.
    held_up: dict[str, Decision | None] = {}
    for name in sorted({u.node for u in eligible if not state.progress[u.node].in_flight}):
        case = "" if nodes[name].ready and not nodes[name].control_plane else name
        if case not in held_up:
            held_up[case] = node_upgrade.may_not_stage(state, nodes[name], selected, target)
        if blocked := held_up[case]:
            waiting = blocked
        else:
            own = [u for u in upgrades if u.node == name]
            return _staging(state, nodes[name], [u.to for u in own], urls[own[0].to, nodes[name].board])
    return waiting


def _end(state: ClusterState, selected: set[str], target: ReleaseId) -> Decision:
    """Decides once no selected node is left to upgrade."""
    if state.ceded:
        taken = f"{', '.join(sorted(set(state.ceded.values())))} has taken over {', '.join(sorted(state.ceded))}"
        return Decision(UpgradePhase.SUCCEEDED, "Superseded", f"the later OSUpgrade {taken}")
    if not state.completed and (down := [node for node in state.nodes if node.name in selected and not node.ready]):
        return state.down(down)
    behind = sorted(node.name for node in state.nodes if node.release not in (None, target))
    # The add-ons are upgraded by the cluster's owner.
    if selection.selected_external_stack(state.spec, state.nodes):
        message = f"left out: {', '.join(behind)}" if behind else f"every worker of the stack runs {target}"
        return Decision(UpgradePhase.SUCCEEDED, "Complete", message)
    if behind:
        message = f"left out: {', '.join(behind)}. kube-proxy and CoreDNS stay until every node runs {target}"
        return Decision(UpgradePhase.SUCCEEDED, "AddonsHeld", message)
    complete = Decision(UpgradePhase.SUCCEEDED, "Complete", f"every node runs {target}")
    return addons.next_move(state, target, hold(state.spec, state.now)) or complete


def _next(state: ClusterState, chosen: set[str], selected: set[str], catalog: Catalog, target: ReleaseId) -> Decision:
    if not chosen and not state.ceded:
        return Decision(UpgradePhase.PENDING, "NoNodes", "no node is selected; check `nodeSelector`")
    if new := min(chosen - state.progress.keys(), default=None):
        return rolling("Planning", f"adding {new}", ProgressSpec(node_name=new, source_ref=state.source))
    # Also those that are skipped: a release that has taken one node down must not go on to the next.
    halted = [state.progress[name].spec for name in sorted(chosen) if state.progress[name].spec.step == Step.HALT]
    if outcomes := [_after_halt(state, spec, target) for spec in halted]:
        return next((outcome for outcome in outcomes if outcome.write), outcomes[0])
    if not state.completed and (notice := cni.notice(node for node in state.nodes if node.name in selected)):
        return Decision(UpgradePhase.HELD, "NoNetwork", notice)
    if not state.completed and (cordoned := state.still_cordoned()):
        return cordoned
    leaders = [name for name, progress in state.progress.items() if progress.status.etcd_leader]
    # Skew is about every node, also those without an agent.
    upgrades = plan(state.nodes, selected, target, catalog.ids, etcd_leaders=leaders)
    if upgrades:
        return _begin(state, upgrades, selected, catalog, target)
    if busy := min((name for name in chosen if state.progress[name].in_flight), default=None):
        return rolling("WaitingForTurn", f"waiting for the upgrade of {busy}")
    return _end(state, selected, target)


def _planned(state: ClusterState, chosen: set[str], selected: set[str]) -> tuple[ReleaseId | None, Decision]:
    """Resolves the target release, and decides for the nodes that are not upgrading yet."""
    if isinstance(state.catalog, NoCatalog):
        if state.catalog.may_return:
            return None, Decision(UpgradePhase.PENDING, "NoCatalog", state.catalog.cause)
        return None, Decision(UpgradePhase.FAILED, "BadCatalog", state.catalog.cause)
    target, reason = None, "BadSpec"
    try:
        window.zone(state.spec.window.time_zone)
        for check in state.spec.health_checks:
            health.validate(check)
        reason = "NoPlan"
        target = state.catalog.resolve(state.spec.desired_version)
        return target, _next(state, chosen, selected, state.catalog, target)
    except Failure as failure:
        return target, Decision(UpgradePhase.FAILED, reason, str(failure))


def _in_flight(state: ClusterState) -> Iterator[tuple[Node, ProgressSpec]]:
    for node in sorted(state.nodes, key=lambda node: node.name):
        if (progress := state.progress.get(node.name)) and progress.in_flight:
            yield node, progress.spec


def _merged(planned: Decision, upgrades: list[Decision]) -> Decision:
    """Combines the decisions into one status and at most one write."""
    if not upgrades:
        return planned
    writes = [decision.write for decision in (*upgrades, planned) if decision.write]
    # A halt goes first, or another node could be told to boot a release that is known to fail.
    write = min(writes, key=lambda spec: spec.step != Step.HALT, default=None)
    if planned.phase is UpgradePhase.FAILED:
        return planned._replace(write=write)
    shown = [decision for decision in upgrades if decision.phase is UpgradePhase.STALLED] or upgrades
    return shown[0]._replace(message="; ".join(dict.fromkeys(decision.message for decision in shown)), write=write)


def decide(state: ClusterState) -> Decision:
    """The status of one OSUpgrade, and the next write for it."""
    state = replace(state, nodes=tuple(selection.seen_by(state.spec, state.nodes)))
    chosen = selection.chosen(state.spec, state.nodes) - state.ceded.keys()
    steps = {name: state.progress[name].spec.step for name in chosen & state.progress.keys()}
    # A node that is down because it was told to boot is not left out.
    selected = chosen - {name for name in selection.skipped(state.spec, state.nodes) if steps.get(name) != Step.BOOT}
    target, planned = _planned(state, chosen, selected)

    def wanted(spec: ProgressSpec) -> bool:
        # A catalog that is briefly unavailable cancels nothing.
        same_target = planned.phase is UpgradePhase.PENDING or spec.target == str(target)
        stopped = planned.phase is UpgradePhase.FAILED or Step.HALT in steps.values()
        return same_target and not stopped and spec.node_name in selected

    own = [(node, spec) for node, spec in _in_flight(state) if spec.source_ref == state.source]
    decision = _merged(
        planned, [node_upgrade.advance(state, node, selected, wanted=wanted(spec)) for node, spec in own]
    )
    counts = [(node.release, 1 + state.alike.get(node.name, 0)) for node in state.nodes if node.name in chosen]
    done = sum(count for release, count in counts if release == target)
    return decision._replace(resolved=str(target or ""), upgraded=f"{done}/{sum(count for _, count in counts)}")


def wind_down(state: ClusterState, acting: Collection[SourceRef]) -> ProgressSpec | None:
    """The next write that ends a node upgrade whose OSUpgrade is gone or has to wait."""
    orphans = (node for node, spec in _in_flight(state) if spec.source_ref not in acting)
    return next(filter(None, (node_upgrade.advance(state, node, (), wanted=False).write for node in orphans)), None)


def waiting(claim: selection.Claim, earlier: selection.Claim) -> Decision:
    """The status of an OSUpgrade that waits for an earlier one. It is stalled or held if that one is."""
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
