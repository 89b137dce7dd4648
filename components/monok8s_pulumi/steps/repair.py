"""Makes the cluster's Nodes match the stack's devices: removes those that have left, and brings lost ones back."""

import logging
import os
from collections.abc import Sequence
from functools import partial

from monok8s.base.errors import Failure
from monok8s.base.retry import once_reachable, wait
from monok8s.cluster.rules import cni, kubeadm
from monok8s.kube.api import Api
from monok8s.model import names
from monok8s.model.nodes import Node
from monok8s.model.versions import ReleaseId
from monok8s.observe.status import DeviceStatus
from monok8s_pulumi.device import controlplanes
from monok8s_pulumi.device.client import NodeClient
from monok8s_pulumi.kube import access, removednodes
from monok8s_pulumi.steps import health, membership, removal
from monok8s_pulumi.steps.health import Repair
from monok8s_pulumi.steps.prepare import PREVIOUS_OUTPUT
from monok8s_pulumi.steps.requests import Flashed, JoinRequest, MembersRequest
from monok8s_pulumi.workstation.keys import StackKeys

log = logging.getLogger(__name__)
# On the OSUpgrade: the `repairs` of the last request that was done, so that the next run makes the same request.
REPAIRS = f"{names.GROUP}/repaired-at"
_RETURN_TIME = 900
_OF_A_CONTROL_PLANE = (names.CONTROL_PLANE_LABEL, "node.kubernetes.io/exclude-from-external-load-balancers")


def statuses(keys: StackKeys, devices: Sequence[Flashed], nodes: Sequence[Node]) -> dict[str, DeviceStatus | Failure]:
    """Of the devices whose Node is in doubt, and of the control planes, whose Nodes say nothing of etcd."""
    by_name = {node.name: node for node in nodes}
    asked = [d for d in devices if d.role == "control-plane" or health.is_doubtful(by_name.get(d.host.name), d.role)]
    return controlplanes.statuses(NodeClient(keys, device.host) for device in asked)


def restore_node(api: Api, client: NodeClient) -> None:
    """With what kubeadm put there at the join, which no kubelet does again."""
    name, config, release = client.name, client.config(), client.release()
    labels = kubeadm.node_labels(config, release) | dict.fromkeys(_OF_A_CONTROL_PLANE * config.is_control_plane, "")
    socket = {"kubeadm.alpha.kubernetes.io/cri-socket": kubeadm.cri_socket(config, release)}
    metadata = {"name": name, "labels": labels, "annotations": socket}
    api.apply({"apiVersion": "v1", "kind": "Node", "metadata": metadata}, "monok8s")
    wait(lambda: api.change_taints(name, [], kubeadm.taints(config)), 60, quiet=True)


def _require_other_planes(keys: StackKeys, device: Flashed, control_planes: Sequence[Flashed]) -> None:
    others = (NodeClient(keys, plane.host) for plane in control_planes if plane != device)
    for name, status in controlplanes.statuses(others).items():
        if isinstance(status, Failure) or health.of_device(name, status):
            raise Failure(
                f"{device.host.name} has no Node and must reboot to get one, which etcd cannot spare while "
                f"{name} is down. Bring that one back first; see `monok8s status`"
            )


def _require_same_cluster(keys: StackKeys, client: NodeClient, control_planes: Sequence[Flashed]) -> None:
    """The stack's keys outlive a destroy, so they also open a member of a cluster that has since been made anew."""

    def authority(of: NodeClient) -> bytes:
        return of.pki_file("ca.crt").strip()

    hosts, name = [plane.host for plane in control_planes], client.name
    if hosts and authority(client) != once_reachable(lambda: controlplanes.ask_any(keys, hosts, authority)):
        raise Failure(
            f"{name} has no Node, since it is a member of an earlier cluster. Restore that one's backup, or raise "
            f"devices.{name}.generation, which reinstalls the device and erases its data"
        )


def _register(api: Api, client: NodeClient, before: DeviceStatus) -> None:
    """A new Node has a new pod range, which only a boot takes up. Its pods went with the old one."""
    name = client.name
    once_reachable(lambda: restore_node(api, client))
    log.info("%s: rebooting to register its Node again", name)
    client.reboot()
    failures = []

    def missing() -> str | None:
        if (status := client.status()).boot_id == before.boot_id:
            return f"{name} is rebooting"
        if problem := health.of_device(name, status):
            failures.append(problem.message)
            return None
        node = membership.find_node(api, name)
        back = status.bootstrapped and node and node.release and (node.ready or cni.awaits_network(node))
        return None if back else f"{name} is not Ready"

    wait(missing, _RETURN_TIME, interval=2)
    if failures:
        raise Failure(f"{name}: {failures[0]}")


def _readmit(api: Api, client: NodeClient) -> None:
    """A device that was off when it was removed still takes itself for a member."""
    status = once_reachable(client.status)
    if status.member and not status.retired:
        client.retire()
    once_reachable(lambda: removednodes.let_in(api, client.name))


def _is_ahead(status: DeviceStatus, nodes: Sequence[Node]) -> bool:
    series = ReleaseId.parse(status.release).version.series
    return any(node.control_plane and node.release and node.release.version.series < series for node in nodes)


def _repair(api: Api, keys: StackKeys, request: MembersRequest) -> None:
    kept_out = once_reachable(lambda: removednodes.kept_out(api))
    for device in (device for device in request.devices if device.host.name in kept_out):
        _readmit(api, NodeClient(keys, device.host))
    nodes = once_reachable(api.nodes)
    by_name, said = {node.name: node for node in nodes}, statuses(keys, request.devices, nodes)
    todo = [
        (problem.repair, device, status)
        for device in request.devices
        if isinstance(status := said.get(name := device.host.name), DeviceStatus)
        and (problem := health.of_member(name, device.role, status, by_name.get(name)))
    ]
    # Joins first: etcd needs all its members before one reboots.
    for repair, device, status in sorted(todo, key=lambda item: item[0] is not Repair.JOIN):
        client = NodeClient(keys, device.host)
        # Before the rollout, which then moves it along. An external worker, or one that is ahead, joins after it.
        if repair is Repair.JOIN and request.control_planes and not _is_ahead(status, nodes):
            log.info("%s: joining it anew", device.host.name)
            listed = request.control_planes
            membership.join(JoinRequest(keys=keys, kubeconfig=request.kubeconfig, device=device, control_planes=listed))
        elif repair is Repair.MARK:
            restore_node(api, client)
        elif repair is Repair.REGISTER:
            _require_same_cluster(keys, client, request.control_planes)
            if device.role == "control-plane":
                _require_other_planes(keys, device, request.control_planes)
            _register(api, client, status)


def _keep_out_unlisted(api: Api, request: MembersRequest) -> None:
    """Those whose Node was deleted by hand before they left `devices`. A Node that is there is someone else's."""
    unlisted = set(os.environ.get(PREVIOUS_OUTPUT, "").split()) - set(request.generations)
    for name in sorted(unlisted - {node.name for node in once_reachable(api.nodes)}):
        once_reachable(partial(removednodes.keep_out, api, name))


def members(request: MembersRequest) -> str:
    """Returns the devices' names, from which its next run learns who has left."""
    removal.members(request)
    api = access.connect(request.kubeconfig)
    _keep_out_unlisted(api, request)
    if request.keys:
        _repair(api, request.keys, request)
    if request.repairs and once_reachable(lambda: api.upgrade(request.upgrade)):
        once_reachable(lambda: api.annotate_upgrade(request.upgrade, REPAIRS, request.repairs))
    return " ".join(sorted(request.generations))
