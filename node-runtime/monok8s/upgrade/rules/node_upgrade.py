"""The controller's part in one node's hop: when to ask for the next step, and when to give up."""

from collections.abc import Callable, Collection
from contextlib import suppress
from datetime import datetime

from msgspec.structs import replace

from monok8s.base.errors import Failure
from monok8s.model.nodes import Node
from monok8s.model.resources import Phase, Progress, ProgressSpec, Step, UpgradePhase, UpgradeSpec
from monok8s.model.versions import ReleaseId
from monok8s.release.rules.manifest import Catalog
from monok8s.upgrade.rules import window
from monok8s.upgrade.rules.state import Decision, World, rolling

_DISRUPTING = (Step.DRAIN, Step.BOOT, Step.CHECK_AFTER)


def wants_cordon(progress: Progress | None) -> bool:
    """A drain begins only once the agent has answered the request for it, so a dead agent costs no pod."""
    if not progress:
        return False
    return progress.spec.step == Step.BOOT or (progress.spec.step == Step.DRAIN and progress.phase == Phase.DRAINING)


def hold(spec: UpgradeSpec, now: datetime) -> Decision | None:
    opening = window.closed_until(spec.window, now)
    if spec.paused:
        return Decision(UpgradePhase.HELD, "Paused", "the rollout is paused until `paused` is taken off")
    if opening:
        when = f"{opening:%a %Y-%m-%d %H:%M} {opening.tzinfo}"
        return Decision(UpgradePhase.HELD, "WindowClosed", f"the window is closed; the rollout goes on at {when}")
    return None


def _named(spec: ProgressSpec) -> str:
    return f"{spec.node_name} to {spec.path[0]}"


def _halt(world: World, spec: ProgressSpec, reason: str) -> Decision:
    halted = world.asking(spec, Step.HALT, halted_in=spec.step, halt_reason=reason)
    return rolling("Halting", f"{spec.node_name}: {reason}", halted)


def _call_off(world: World, spec: ProgressSpec, message: str) -> Decision:
    """What was staged stays in the idle slot, where the next attempt finds it."""
    return rolling("Replanning", message, world.asking(spec, Step.IDLE, path=(), attempt=""))


def _wait_for(world: World, other: Node) -> Decision:
    spec = world.progress[other.name].spec
    # The OSUpgrade that began that hop may be gone, and then nothing else would tell that it is stuck.
    if spec.step == Step.BOOT and spec.source_ref != world.source:
        booting = _boot(world, other, world.progress[other.name], ())
        if booting.phase is UpgradePhase.STALLED:
            return booting._replace(write=None)
    return rolling("WaitingForTurn", f"waiting for the hop of {other.name}")


def held_up(world: World, node: Node, selected: Collection[str], steps: Collection[str]) -> Decision | None:
    """Why the node may not go down now, counting other nodes at one of `steps` as gone."""
    # A guest holds up no node but its own stack's.
    others = [other for other in world.nodes if other.name != node.name and other.guest_of in ("", node.guest_of)]
    busy = [o for o in others if o.name in world.progress and world.progress[o.name].spec.step in steps]
    down = [o for o in others if not o.ready and o not in busy and (o.name in selected or o.control_plane)]
    if not node.ready:
        return world.down(sorted([node, *down], key=lambda other: other.name))
    # etcd may have no member to spare, and a worker's gate needs the API.
    if first := next((other for other in busy if other.control_plane or node.control_plane), None):
        return _wait_for(world, first)
    if any(other.control_plane for other in down):
        return world.down(down)
    moving = [o for o in busy if o.name in selected or world.progress[o.name].spec.source_ref == world.source]
    if len(moving) + len(down) < world.spec.max_unavailable:
        return None
    return _wait_for(world, moving[0]) if moving else world.down(down)


def _unhealthy(world: World, spec: ProgressSpec, when: str) -> Decision | None:
    if not world.findings:
        return None
    # What another node's drain does to a workload is no failure, so the time runs from the last node's return.
    hops = [progress.spec for progress in world.progress.values() if progress.spec.source_ref == world.source]
    if not any(hop.step in (Step.DRAIN, Step.BOOT) for hop in hops):
        returns = [node.ready_changed for node in world.nodes if node.ready]
        for finding in world.findings:
            if world.overdue(finding.timeout, *returns, *(hop.step_began for hop in hops)):
                return _halt(world, spec, f"a health check failed for {finding.timeout} {when} the hop: {finding.text}")
    return rolling("Checking", f"{when} {spec.node_name}, waiting since {world.findings[0].text}")


def _redirected(world: World, node: Node, spec: ProgressSpec) -> ProgressSpec | None:
    """The depot that a hop began with may be gone for good. The attempt stays, and so does what it has fetched."""
    if isinstance(world.catalog, Catalog):
        with suppress(Failure):
            url = world.catalog.bundle_url(ReleaseId.parse(spec.path[0]), node.board)
            if url != spec.bundle_url:
                return replace(spec, bundle_url=url)
    return None


def _stage(world: World, node: Node, progress: Progress, _: Collection[str]) -> Decision:
    spec = progress.spec
    if not node.ready:
        return world.down([node])
    write = world.asking(spec, Step.CHECK_BEFORE) if progress.phase == Phase.STAGED else _redirected(world, node, spec)
    if silent := world.silent(node.name):
        return silent
    limit = world.spec.timeouts.stage
    if write or not world.overdue(limit, spec.step_began, world.advanced.get(node.name), node.ready_changed):
        return rolling("Staging", f"staging {_named(spec)}", write)
    message = f"staging {_named(spec)} has made no progress in {limit}; {_last_said(progress)}"
    return Decision(UpgradePhase.STALLED, "StagingOverdue", message)


def _last_said(progress: Progress) -> str:
    return f"it last said {progress.phase}" + (f" ({progress.status.message})" if progress.status.message else "")


def _held(world: World, spec: ProgressSpec) -> Decision | None:
    """A hold may last for days, so the node leaves its hop and holds up nothing else."""
    try:
        held = hold(world.spec, world.now)
    except Failure as failure:
        # The spec is checked only while there is a catalog.
        held = rolling("BadSpec", str(failure))
    return _call_off(world, spec, f"{spec.node_name} is not drained, since {held.message}") if held else None


def _check_before(world: World, node: Node, progress: Progress, selected: Collection[str]) -> Decision:
    spec = progress.spec
    # Staging may have taken hours, so the hold is checked again, and the other nodes are counted again.
    if waiting := _held(world, spec) or held_up(world, node, selected, _DISRUPTING) or world.silent(node.name):
        return waiting
    if spec.interrupted == spec.attempt:
        return _call_off(world, spec, f"starting a new attempt on {node.name}, whose drain was interrupted")
    drain = rolling("Draining", f"draining {node.name}", world.asking(spec, Step.DRAIN))
    return world.still_cordoned() or _unhealthy(world, spec, "before") or drain


def _interrupt(world: World, progress: Progress, cause: Decision) -> Decision:
    """The node gives up its cordon while it waits. An attempt drains once, and only one more attempt is automatic."""
    spec = progress.spec
    if not wants_cordon(progress):
        return cause._replace(write=world.asking(spec, Step.CHECK_BEFORE))
    if spec.interrupted:
        return _halt(world, spec, f"its drain was interrupted a second time: {cause.message}")
    return cause._replace(write=world.asking(spec, Step.CHECK_BEFORE, interrupted=spec.attempt))


def _drain(world: World, node: Node, progress: Progress, selected: Collection[str]) -> Decision:
    spec, staying, limit = progress.spec, world.staying.get(node.name), world.spec.timeouts.drain
    if cause := held_up(world, node, selected, (Step.BOOT,)) or world.silent(node.name):
        return _interrupt(world, progress, cause)
    if not wants_cordon(progress):
        return _held(world, spec) or rolling("Draining", f"draining {node.name}")
    # The pods of a cluster's only Node have nowhere to go. Its shutdown stops them, each with its grace period.
    if len(world.nodes) == 1 or (node.cordoned and staying == []):
        return rolling("Booting", f"booting {_named(spec)}", world.asking(spec, Step.BOOT))
    if not node.cordoned:
        refusal = world.cordon_refused.get(node.name)
        staying = [f"could not cordon it: {refusal.text}" if refusal else "it is not cordoned"]
    if staying and world.overdue(limit, spec.step_began):
        return _halt(world, spec, f"the drain did not end in {limit}: {'; '.join(staying[:10])}")
    return rolling("Draining", f"draining {node.name}" + (f": {staying[0]}" if staying else ""))


def _boot(world: World, node: Node, progress: Progress, _: Collection[str]) -> Decision:
    spec, limit, silent = progress.spec, world.spec.timeouts.reboot, world.silent(node.name)
    arrived = node.runs(ReleaseId.parse(spec.path[0]))
    if progress.phase == Phase.SUCCEEDED and node.ready and arrived:
        done = world.asking(spec, Step.CHECK_AFTER, interrupted="")
        return rolling("Checking", f"{node.name} runs {spec.path[0]}", done)
    stayed_up = node.ready and node.ready_changed[:19] < spec.step_began[:19] and not arrived
    if silent and stayed_up and progress.phase == Phase.DRAINING:
        # The agent died before it passed the order on.
        return _interrupt(world, progress, silent)
    if not world.overdue(limit, spec.step_began):
        return rolling("Booting", f"booting {_named(spec)}")
    said = _last_said(progress)
    # A node that comes up late is Ready before its agent can say what became of the trial.
    if node.ready and not world.overdue(world.spec.timeouts.silence, node.ready_changed):
        return rolling("Booting", f"booting {_named(spec)}")
    if node.ready and (progress.phase in (Phase.DRAINING, Phase.REBOOTING) or silent):
        said += f", and {silent.message}" if silent else ""
        return _halt(world, spec, f"it was told to reboot and has not shown the new release in {limit}; {said}")
    # Only the host can end a trial, and after the commit it tries for ever.
    advice = "Read its /var/log/monok8s/bootstrap.log" if node.ready else "Cut its power and switch it on again"
    message = f"{node.name} has not finished booting {spec.path[0]} in {limit}; {said}. {advice}"
    return Decision(UpgradePhase.STALLED, "BootOverdue", message)


def _check_after(world: World, node: Node, progress: Progress, _: Collection[str]) -> Decision:
    spec = progress.spec
    done = rolling("Checking", f"{node.name} runs {spec.path[0]}", world.asking(spec, Step.IDLE))
    return world.still_cordoned() or _unhealthy(world, spec, "after") or done


_STEPS: dict[str, Callable[[World, Node, Progress, Collection[str]], Decision]] = {
    Step.STAGE: _stage,
    Step.CHECK_BEFORE: _check_before,
    Step.DRAIN: _drain,
    Step.BOOT: _boot,
    Step.CHECK_AFTER: _check_after,
}


def advance(world: World, node: Node, selected: Collection[str], *, wanted: bool) -> Decision:
    """A hop that is no longer wanted is called off, unless its node has been told to boot."""
    progress = world.progress[node.name]
    spec = progress.spec
    # After a retry of the last check, the status still tells of the halt.
    if progress.phase == Phase.FAILED and progress.status.observed_retry_nonce == spec.attempt_nonce:
        return _halt(world, spec, progress.status.failure_reason)
    # After a restore, a Node tells of the backup's release until its host corrects it.
    if spec.step in (Step.STAGE, Step.CHECK_BEFORE, Step.DRAIN) and str(node.release) == spec.path[0]:
        return _call_off(world, spec, f"{node.name} runs {spec.path[0]} already")
    if wanted or spec.step == Step.BOOT:
        return _STEPS[spec.step](world, node, progress, selected)
    if spec.step == Step.CHECK_AFTER:
        return rolling("Replanning", f"{node.name} runs {spec.path[0]}", world.asking(spec, Step.IDLE))
    return _call_off(world, spec, f"{_named(spec)} is called off")
