"""Judges a cluster by its stack's devices. `monok8s status`, the preview and the end of an update share these words."""

from enum import Enum, auto
from http import HTTPStatus
from typing import NamedTuple

from monok8s.cluster.rules import cni
from monok8s.kube.api import Api, ApiFailure, Listing
from monok8s.model import crds
from monok8s.model.nodes import Node
from monok8s.observe.status import DeviceStatus

_CRDS = Listing("/apis/apiextensions.k8s.io/v1/customresourcedefinitions")


class Repair(Enum):
    """What `pulumi up` does for a device."""

    REGISTER = auto()
    MARK = auto()
    JOIN = auto()


class Problem(NamedTuple):
    kind: str
    # With the fix, and without the device's name.
    message: str
    repair: Repair | None = None


def no_answer(name: str, fault: str) -> Problem:
    fix = f"Check its power, cable and console; if it is gone for good, remove devices.{name}"
    return Problem("unreachable", f"{fault.splitlines()[0].rstrip('.') if fault else 'it does not answer'}. {fix}")


def _reinstall(name: str) -> str:
    return f"raise devices.{name}.generation, which reinstalls it and erases its data"


def not_joined(name: str) -> Problem:
    return Problem("node", f"it has not joined; run `pulumi up`. If it was reset since it joined, {_reinstall(name)}")


def of_device(name: str, status: DeviceStatus) -> Problem | None:
    """What the device tells without the cluster."""
    if status.locked:
        return Problem("boot", f"its data is locked; run `monok8s unlock {name}`")
    if status.rescue:
        return Problem("boot", f"it cannot boot either slot, and is in its rescue system; {_reinstall(name)}")
    if status.installer:
        return Problem("boot", "it has booted the installer; take the medium out, and power-cycle it")
    if status.etcd_lost:
        return Problem("etcd-data", status.etcd_lost, Repair.JOIN)
    if status.retired:
        return Problem("node", "it was removed from the cluster; `pulumi up` resets it and joins it anew", Repair.JOIN)
    if status.last_failure and not status.bootstrapped:
        cause = " ".join(status.last_failure.split())[:500]
        return Problem("boot", f"its boot fails at {cause}. See `monok8s logs {name}`, or {_reinstall(name)}")
    return None


def is_doubtful(node: Node | None, role: str) -> bool:
    """Whether the Node alone leaves open that all is well."""
    if not node or not node.release or node.control_plane != (role == "control-plane"):
        return True
    return not (node.ready or node.cordoned_by_us or cni.awaits_network(node))


def of_member(name: str, role: str, status: DeviceStatus, node: Node | None) -> Problem | None:
    """With the cluster's word too. None for a device that is waiting to be joined."""
    own = of_device(name, status)
    if own and (own.repair or not status.member):
        return own
    if not status.member:
        return not_joined(name) if node else None
    # A Node that a kubelet has made again by itself lacks what only a boot puts there.
    if not node or (status.bootstrapped and not node.release):
        fix = "`pulumi up` makes it again, and reboots the device"
        return Problem("node", f"its Node has been deleted; {fix}", Repair.REGISTER)
    if role == "control-plane" and not node.control_plane:
        return Problem("node", "its Node has lost the label of a control plane; `pulumi up` restores it", Repair.MARK)
    if own or node.ready or not is_doubtful(node, role):
        return own
    if not status.bootstrapped:
        return Problem("boot", f"{status.waiting or 'its boot has not finished'}; see `monok8s logs {name}`")
    return Problem("node", f"its Node is not Ready ({node.ready_message[:300]}); see `monok8s logs {name} kubelet`")


def deleted_crds(api: Api, *, external: bool) -> str:
    """The cause and the fix. Empty if none is missing."""
    try:
        wanted = (crd["metadata"]["name"] for crd in crds.definitions())
        missing = [name for name in wanted if not api.get(_CRDS, name)]
    except ApiFailure as failure:
        # Someone else's cluster need not show them.
        if failure.code == HTTPStatus.FORBIDDEN:
            return ""
        raise
    # In someone else's cluster they are made by a step, which a refresh does not look into.
    first = "`ctl create crds | kubectl apply -f -`, and then " if external else ""
    cause = f"the cluster lacks monok8s's CRDs ({', '.join(missing)}), so no node can be upgraded"
    return f"{cause}; to make them again, run {first}`pulumi up --refresh`" if missing else ""
