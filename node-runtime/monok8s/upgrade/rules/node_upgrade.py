"""The state machine of one node's upgrade: when the controller requests the next step, and when it gives up."""

from collections.abc import Callable, Collection
from contextlib import suppress
from datetime import datetime

from msgspec.structs import replace

from monok8s.base.errors import Failure
from monok8s.model.nodes import Node
from monok8s.model.resources import UPGRADE_STEPS, Phase, Progress, ProgressSpec, Step, UpgradePhase, UpgradeSpec
from monok8s.model.versions import ReleaseId
from monok8s.release.rules.manifest import Catalog
from monok8s.upgrade.rules import window
from monok8s.upgrade.rules.state import ClusterState, Decision, rolling

_DISRUPTING = (Step.DRAIN, Step.BOOT, Step.CHECK_AFTER)


def wants_cordon(progress: Progress | None) -> bool:
    """Whether the node should be cordoned. A drain waits for the agent's answer, so a dead agent costs no pod."""
    if not progress:
        return False
    return progress.spec.step == Step.BOOT or (progress.spec.step == Step.DRAIN and progress.phase == Phase.DRAINING)


def hold(spec: UpgradeSpec, now: datetime) -> Decision | None:
    """The Held status if the rollout is paused or outside its window."""
    opening = window.closed_until(spec.window, now)
    if spec.paused:
        return Decision(UpgradePhase.HELD, "Paused", "the rollout is paused until `paused` is removed")
    if opening:
        when = f"{opening:%a %Y-%m-%d %H:%M} {opening.tzinfo}"
        return Decision(UpgradePhase.HELD, "WindowClosed", f"the window is closed; the rollout goes on at {when}")
    return None


def _named(spec: ProgressSpec) -> str:
    return f"{spec.node_name} to {spec.path[0]}"


def _halt(state: ClusterState, spec: ProgressSpec, reason: str) -> Decision:
    halted = state.asking(spec, Step.HALT, halted_in=spec.step, halt_reason=reason)
    return rolling("Halting", f"{spec.node_name}: {reason}", halted)


def _cancel(state: ClusterState, spec: ProgressSpec, message: str) -> Decision:
    """Ends the attempt. What was staged stays in the idle slot, where the next attempt finds it."""
    return rolling("Replanning", message, state.asking(spec, Step.IDLE, path=(), attempt=""))


def _wait_for(state: ClusterState, other: Node) -> Decision:
    spec = state.progress[other.name].spec
    # The OSUpgrade that began that upgrade may be gone, and then nothing else would tell that it is stuck.
    if spec.step == Step.BOOT and spec.source_ref != state.source:
        booting = _boot(state, other, state.progress[other.name], ())
        if booting.phase is UpgradePhase.STALLED:
            return booting._replace(write=None)
    return rolling("WaitingForTurn", f"waiting for the upgrade of {other.name}")


def _held_up(
    state: ClusterState, node: Node, selected: Collection[str], steps: Collection[str], uncounted: Collection[str] = ()
) -> Decision | None:
    """Why the node must wait, counting other nodes at one of `steps` as gone, but for the `uncounted` workers."""
    # An external worker blocks only nodes of its own stack.
    others = [
        other for other in state.nodes if other.name != node.name and other.external_stack in ("", node.external_stack)
    ]
    busy = [o for o in others if o.name in state.progress and state.progress[o.name].spec.step in steps]
    down = [o for o in others if not o.ready and o not in busy and (o.name in selected or o.control_plane)]
    if not node.ready:
        return state.down(sorted([node, *down], key=lambda other: other.name))
    # etcd may have no member to spare, and a worker's gate needs the API.
    if first := next((other for other in busy if other.control_plane or node.control_plane), None):
        return _wait_for(state, first)
    if any(other.control_plane for other in down):
        return state.down(down)
    moving = [o for o in busy if o.name in selected or state.progress[o.name].spec.source_ref == state.source]
    moving = [other for other in moving if other.name not in uncounted]
    if len(moving) + len(down) < state.spec.max_unavailable:
        return None
    return _wait_for(state, moving[0]) if moving else state.down(down)


def may_not_stage(state: ClusterState, node: Node, selected: Collection[str], target: ReleaseId) -> Decision | None:
    """Staging costs a node its fallback. So only the next workers stage, while those before them reboot."""

    def is_rebooting(spec: ProgressSpec) -> bool:
        if (spec.source_ref, spec.target) != (state.source, str(target)):
            return False
        if spec.step == Step.BOOT:
            return not state.overdue(state.spec.timeouts.reboot, spec.step_began)
        return spec.step == Step.CHECK_AFTER

    rebooting = {name for name, progress in state.progress.items() if is_rebooting(progress.spec)}
    return _held_up(state, node, selected, UPGRADE_STEPS, rebooting)


def _unhealthy(state: ClusterState, spec: ProgressSpec, when: str) -> Decision | None:
    """Waits for the failing health checks, and halts once one has timed out."""
    if not state.findings:
        return None
    # What another node's drain does to a workload is no failure, so the time runs from the last node's return.
    specs = [progress.spec for progress in state.progress.values() if progress.spec.source_ref == state.source]
    if not any(each.step in (Step.DRAIN, Step.BOOT) for each in specs):
        returns = [node.ready_changed for node in state.nodes if node.ready]
        for finding in state.findings:
            if state.overdue(finding.timeout, *returns, *(each.step_began for each in specs)):
                reason = f"a health check failed for {finding.timeout} {when} the upgrade: {finding.text}"
                return _halt(state, spec, reason)
    return rolling("Checking", f"{when} {spec.node_name}, waiting since {state.findings[0].text}")


def _with_current_url(state: ClusterState, node: Node, spec: ProgressSpec) -> ProgressSpec | None:
    """The spec with the catalog's bundle URL, if that has changed. The attempt and its downloads stay."""
    if isinstance(state.catalog, Catalog):
        with suppress(Failure):
            url = state.catalog.bundle_url(ReleaseId.parse(spec.path[0]), node.board)
            if url != spec.bundle_url:
                return replace(spec, bundle_url=url)
    return None


def _stage(state: ClusterState, node: Node, progress: Progress, _: Collection[str]) -> Decision:
    spec = progress.spec
    if not node.ready:
        return state.down([node])
    write = (
        state.asking(spec, Step.CHECK_BEFORE)
        if progress.phase == Phase.STAGED
        else _with_current_url(state, node, spec)
    )
    if silent := state.silent(node.name):
        return silent
    limit = state.spec.timeouts.stage
    if write or not state.overdue(limit, spec.step_began, state.advanced.get(node.name), node.ready_changed):
        return rolling("Staging", f"staging {_named(spec)}", write)
    message = f"staging {_named(spec)} has made no progress in {limit}; {_last_report(progress)}"
    return Decision(UpgradePhase.STALLED, "StagingOverdue", message)


def _last_report(progress: Progress) -> str:
    return f"it last said {progress.phase}" + (f" ({progress.status.message})" if progress.status.message else "")


def _cancel_if_held(state: ClusterState, spec: ProgressSpec) -> Decision | None:
    """Cancels the attempt during a hold, which may last for days and must not block other nodes."""
    try:
        held = hold(state.spec, state.now)
    except Failure as failure:
        # The spec is checked only while there is a catalog.
        held = rolling("BadSpec", str(failure))
    return _cancel(state, spec, f"{spec.node_name} is not drained, since {held.message}") if held else None


def _check_before(state: ClusterState, node: Node, progress: Progress, selected: Collection[str]) -> Decision:
    spec = progress.spec
    # Staging may have taken hours, so the hold is checked again, and the other nodes are counted again.
    if (
        waiting := _cancel_if_held(state, spec)
        or _held_up(state, node, selected, _DISRUPTING)
        or state.silent(node.name)
    ):
        return waiting
    if spec.interrupted == spec.attempt:
        return _cancel(state, spec, f"starting a new attempt on {node.name}, whose drain was interrupted")
    drain = rolling("Draining", f"draining {node.name}", state.asking(spec, Step.DRAIN))
    return state.still_cordoned() or _unhealthy(state, spec, "before") or drain


def _interrupt(state: ClusterState, progress: Progress, cause: Decision) -> Decision:
    """Goes back to CheckBefore, which uncordons the node. A second interrupted drain halts the upgrade."""
    spec = progress.spec
    if not wants_cordon(progress):
        return cause._replace(write=state.asking(spec, Step.CHECK_BEFORE))
    if spec.interrupted:
        return _halt(state, spec, f"its drain was interrupted a second time: {cause.message}")
    return cause._replace(write=state.asking(spec, Step.CHECK_BEFORE, interrupted=spec.attempt))


def _drain(state: ClusterState, node: Node, progress: Progress, selected: Collection[str]) -> Decision:
    spec, staying, limit = progress.spec, state.staying.get(node.name), state.spec.timeouts.drain
    if cause := _held_up(state, node, selected, (Step.BOOT,)) or state.silent(node.name):
        return _interrupt(state, progress, cause)
    if not wants_cordon(progress):
        return _cancel_if_held(state, spec) or rolling("Draining", f"draining {node.name}")
    # The pods of a cluster's only Node have nowhere to go. Its shutdown stops them, each with its grace period.
    if len(state.nodes) == 1 or (node.cordoned and (state.spec.drain.skip or staying == [])):
        return rolling("Booting", f"booting {_named(spec)}", state.asking(spec, Step.BOOT))
    if not node.cordoned:
        refusal = state.cordon_refused.get(node.name)
        staying = [f"could not cordon it: {refusal.text}" if refusal else "it is not cordoned"]
    if staying and state.overdue(limit, spec.step_began):
        return _halt(state, spec, f"the drain did not end in {limit}: {'; '.join(staying[:10])}")
    return rolling("Draining", f"draining {node.name}" + (f": {staying[0]}" if staying else ""))


def _boot(state: ClusterState, node: Node, progress: Progress, _: Collection[str]) -> Decision:
    spec, limit, silent = progress.spec, state.spec.timeouts.reboot, state.silent(node.name)
    arrived = node.runs(ReleaseId.parse(spec.path[0]))
    if progress.phase == Phase.SUCCEEDED and node.ready and arrived:
        done = state.asking(spec, Step.CHECK_AFTER, interrupted="")
        return rolling("Checking", f"{node.name} runs {spec.path[0]}", done)
    stayed_up = node.ready and node.ready_changed[:19] < spec.step_began[:19] and not arrived
    if silent and stayed_up and progress.phase == Phase.DRAINING:
        # The agent died before it told its host to reboot.
        return _interrupt(state, progress, silent)
    if not state.overdue(limit, spec.step_began):
        return rolling("Booting", f"booting {_named(spec)}")
    detail = _last_report(progress)
    # A node that comes up late is Ready before its agent can say what became of the trial.
    if node.ready and not state.overdue(state.spec.timeouts.silence, node.ready_changed):
        return rolling("Booting", f"booting {_named(spec)}")
    if node.ready and (progress.phase in (Phase.DRAINING, Phase.REBOOTING) or silent):
        detail += f", and {silent.message}" if silent else ""
        return _halt(state, spec, f"it was told to reboot and has not shown the new release in {limit}; {detail}")
    # Only the host can end a trial, and after the commit it tries for ever.
    advice = "Read its /var/log/monok8s/bootstrap.log" if node.ready else "Cut its power and switch it on again"
    message = f"{node.name} has not finished booting {spec.path[0]} in {limit}; {detail}. {advice}"
    return Decision(UpgradePhase.STALLED, "BootOverdue", message)


def _check_after(state: ClusterState, node: Node, progress: Progress, _: Collection[str]) -> Decision:
    spec = progress.spec
    done = rolling("Checking", f"{node.name} runs {spec.path[0]}", state.asking(spec, Step.IDLE))
    return state.still_cordoned() or _unhealthy(state, spec, "after") or done


_STEPS: dict[str, Callable[[ClusterState, Node, Progress, Collection[str]], Decision]] = {
    Step.STAGE: _stage,
    Step.CHECK_BEFORE: _check_before,
    Step.DRAIN: _drain,
    Step.BOOT: _boot,
    Step.CHECK_AFTER: _check_after,
}


def advance(state: ClusterState, node: Node, selected: Collection[str], *, wanted: bool) -> Decision:
    """Decides a node's next step. An unwanted upgrade is cancelled, unless the node was told to boot."""
    progress = state.progress[node.name]
    spec = progress.spec
    # After a retry of the last check, the status still shows the halt.
    if progress.phase == Phase.FAILED and progress.status.observed_retry_nonce == spec.attempt_nonce:
        return _halt(state, spec, progress.status.failure_reason)
    # After a restore, a Node shows the backup's release until its host corrects it.
    if spec.step in (Step.STAGE, Step.CHECK_BEFORE, Step.DRAIN) and str(node.release) == spec.path[0]:
        return _cancel(state, spec, f"{node.name} runs {spec.path[0]} already")
    if wanted or spec.step == Step.BOOT:
        return _STEPS[spec.step](state, node, progress, selected)
    if spec.step == Step.CHECK_AFTER:
        return rolling("Replanning", f"{node.name} runs {spec.path[0]}", state.asking(spec, Step.IDLE))
    return _cancel(state, spec, f"{_named(spec)} is called off")
