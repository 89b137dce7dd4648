"""The end of a rollout: kube-proxy and CoreDNS move once every node holds their new images."""

from monok8s.model.resources import ProgressSpec, Step, UpgradePhase
from monok8s.model.versions import ReleaseId
from monok8s.upgrade.rules.state import Decision, World, rolling

_MOVING = "moving kube-proxy and CoreDNS"


def _slow(world: World, message: str, *since: str) -> Decision:
    limit = world.spec.timeouts.reboot
    if not world.overdue(limit, *since):
        return rolling("Addons", message)
    advice = "See `kubectl get pods -n kube-system -o wide`"
    return Decision(UpgradePhase.STALLED, "AddonsOverdue", f"after {limit}, still {message}. {advice}")


def next_move(world: World, target: ReleaseId, hold: Decision | None) -> Decision | None:
    """None once they have moved."""
    names = sorted(node.name for node in world.nodes if node.control_plane and node.managed and node.release)
    if new := next((name for name in names if name not in world.progress), None):
        return rolling("Planning", f"adding {new}", ProgressSpec(node_name=new, source_ref=world.source))
    planes = [world.progress[name] for name in names]
    # Each knows only what it applied itself, so after a step back one may name the target that another has replaced.
    appliers = [plane for plane in planes if plane.status.addons_version] or planes[:1]
    if plane := next((plane for plane in appliers if plane.status.addons_version != str(target)), None):
        spec, name, said = plane.spec, plane.spec.node_name, plane.status.message
        if down := [node for node in world.nodes if node.name == name and not node.ready]:
            return world.down(down)
        if not plane.status.phase:
            return world.silent(name) or rolling("WaitingForAgent", f"waiting for the agent on {name}")
        if (spec.step, spec.target) != (Step.ADDONS, str(target)):
            return hold or rolling("Addons", _MOVING, world.asking(spec, Step.ADDONS, target=str(target)))
        return world.silent(name) or _slow(world, _MOVING + (f": {said}" if said else ""), spec.step_began)
    if asked := next((plane.spec for plane in planes if plane.spec.step == Step.ADDONS), None):
        return rolling("Addons", _MOVING, world.asking(asked, Step.IDLE))
    # The pod of a node that is down never turns ready.
    if world.completed or world.addons_rolled_out or not all(node.ready for node in world.nodes):
        return None
    since = [plane.spec.step_began for plane in planes]
    # Nor does that of a guest which cannot pull the image, and it keeps the DaemonSet from going on.
    if any(node.guest_of for node in world.nodes) and world.overdue(world.spec.timeouts.silence, *since):
        return None
    return _slow(world, "waiting for the pods of kube-proxy and CoreDNS", *since)
