"""Decides the end of a rollout: kube-proxy and CoreDNS are upgraded once every node has their new images."""

from monok8s.model.resources import ProgressSpec, Step, UpgradePhase
from monok8s.model.versions import ReleaseId
from monok8s.upgrade.rules.state import ClusterState, Decision, rolling

_MOVING = "moving kube-proxy and CoreDNS"


def _waiting(state: ClusterState, message: str, *since: str) -> Decision:
    limit = state.spec.timeouts.reboot
    if not state.overdue(limit, *since):
        return rolling("Addons", message)
    advice = "See `kubectl get pods -n kube-system -o wide`"
    return Decision(UpgradePhase.STALLED, "AddonsOverdue", f"after {limit}, still {message}. {advice}")


def next_move(state: ClusterState, target: ReleaseId, hold: Decision | None) -> Decision | None:
    """The next step in upgrading the add-ons, or None when that is done."""
    names = sorted(node.name for node in state.nodes if node.control_plane and node.managed and node.release)
    if new := next((name for name in names if name not in state.progress), None):
        return rolling("Planning", f"adding {new}", ProgressSpec(node_name=new, source_ref=state.source))
    planes = [state.progress[name] for name in names]
    # Each knows only what it applied itself, so after a step back one may name the target that another has replaced.
    appliers = [plane for plane in planes if plane.status.addons_version] or planes[:1]
    if plane := next((plane for plane in appliers if plane.status.addons_version != str(target)), None):
        spec, name, detail = plane.spec, plane.spec.node_name, plane.status.message
        if down := [node for node in state.nodes if node.name == name and not node.ready]:
            return state.down(down)
        if not plane.status.phase:
            return state.silent(name) or rolling("WaitingForAgent", f"waiting for the agent on {name}")
        if (spec.step, spec.target) != (Step.ADDONS, str(target)):
            return hold or rolling("Addons", _MOVING, state.asking(spec, Step.ADDONS, target=str(target)))
        return state.silent(name) or _waiting(state, _MOVING + (f": {detail}" if detail else ""), spec.step_began)
    if asked := next((plane.spec for plane in planes if plane.spec.step == Step.ADDONS), None):
        return rolling("Addons", _MOVING, state.asking(asked, Step.IDLE))
    # The pod of a node that is down never turns ready.
    if state.completed or state.addons_rolled_out or not all(node.ready for node in state.nodes):
        return None
    since = [plane.spec.step_began for plane in planes]
    # Nor does that of an external worker which cannot pull the image, and it blocks the DaemonSet.
    if any(node.external_stack for node in state.nodes) and state.overdue(state.spec.timeouts.silence, *since):
        return None
    return _waiting(state, "waiting for the pods of kube-proxy and CoreDNS", *since)
