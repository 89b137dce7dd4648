"""Takes devices out of the cluster: those that have left the stack, and those that are to be flashed again."""

import logging
from collections.abc import Sequence

from monok8s.base import files
from monok8s.base.errors import Failure
from monok8s.base.retry import once_reachable
from monok8s.etcd.rules import quorum
from monok8s.kube import drain
from monok8s.kube.api import Api, ApiUnavailable
from monok8s.model import names
from monok8s.model.nodes import Node
from monok8s.observe.status import DeviceStatus
from monok8s_pulumi.device import controlplanes
from monok8s_pulumi.device.client import NodeClient
from monok8s_pulumi.device.ssh import Host
from monok8s_pulumi.kube import access, removednodes
from monok8s_pulumi.steps.requests import FlashOrder, MembersRequest
from monok8s_pulumi.workstation import cache, routes
from monok8s_pulumi.workstation.keys import StackKeys

log = logging.getLogger(__name__)


def has_left(node: Node, request: MembersRequest) -> bool:
    """A device that was flashed anew has left its old Node behind too, which would hold every rollout up."""
    wanted, label = request.generations.get(node.name), node.labels.get(names.GENERATION_LABEL, "")
    # A label that cannot be read is no proof of an earlier generation.
    gone = wanted is None or (label.isdecimal() and int(label) < wanted)
    return gone and node.labels.get(names.STACK_LABEL) == request.stack_id


def is_alive(node: Node) -> bool:
    """A Node stays Ready for most of a minute after a power cut."""
    try:
        if node.ready and node.address:
            routes.connect(node.address, 22, 3).close()
    except OSError:
        return False
    return node.ready


def health_of_planes(nodes: Sequence[Node]) -> dict[str, bool]:
    """A lone one has just answered."""
    found = [node for node in nodes if node.control_plane]
    return {node.name: len(found) == 1 or is_alive(node) for node in found}


def require_quorum(nodes: Sequence[Node], request: MembersRequest) -> None:
    if leaving := [node.name for node in nodes if node.control_plane and has_left(node, request)]:
        quorum.require_removable(health_of_planes(nodes), leaving)


def _retire(client: NodeClient) -> None:
    try:
        client.retire()
    except Failure as failure:
        log.warning("warning: %s. Switch it off, or its pods may run on", failure)


def _delete(api: Api, name: str) -> None:
    # The answer to an earlier try may have been lost.
    if name in [node.name for node in api.nodes()]:
        api.delete_node(name)


def _remove(
    api: Api, node: Node, keys: StackKeys | None, hosts: Sequence[Host], *, alive: bool, for_good: bool
) -> None:
    """The Node goes last, since it is how a run after one that was cut short knows what is left to do."""
    log.info("removing %s from the cluster", node.name)
    host = Host(name=node.name, address=node.address)
    if alive:
        once_reachable(lambda: api.cordon_for_good(node.name))
        drain.until_empty(api, node.name)
    if keys and node.control_plane:
        once_reachable(lambda: controlplanes.remove_member(keys, hosts, host), timeout=120)
    if keys and alive and node.address:
        _retire(NodeClient(keys, host))
    if for_good:
        once_reachable(lambda: removednodes.keep_out(api, node.name))
    once_reachable(lambda: _delete(api, node.name))


def _remove_unfinished_joins(keys: StackKeys, hosts: Sequence[Host], nodes: Sequence[Node]) -> None:
    """Of control planes that left the stack before they had a Node."""
    known = {host.address for host in hosts} | {node.address for node in nodes}
    members = once_reachable(lambda: controlplanes.ask_any(keys, hosts, NodeClient.etcd_members))
    for member in members:
        if member.address not in known and (member.learner or not member.healthy):
            controlplanes.remove_member(keys, hosts, Host(name=member.name, address=member.address))


def members(request: MembersRequest) -> None:
    api, keys = access.connect(request.kubeconfig), request.keys
    hosts = [device.host for device in request.control_planes]

    def look() -> list[Node]:
        try:
            return api.nodes()
        except ApiUnavailable:
            if keys and hosts:
                # There may be nothing to wait for.
                controlplanes.holders(keys, hosts)
            raise

    nodes = once_reachable(look)
    require_quorum(nodes, request)
    left = {node.name: node for node in nodes if has_left(node, request)}
    if not keys and (held := [name for name, node in left.items() if node.control_plane]):
        raise Failure(f"{held[0]} is a member of etcd, and only the stack's keys can remove it")
    alive = {name: name not in request.generations and is_alive(node) for name, node in left.items()}
    if keys and hosts:
        _remove_unfinished_joins(keys, hosts, nodes)
    for name in sorted(left, key=alive.__getitem__):
        _remove(api, left[name], keys, hosts, alive=alive[name], for_good=name not in request.generations)


def _leave_cluster(order: FlashOrder) -> None:
    name, keys = order.node.name, order.keys
    if not order.control_planes and not order.kubeconfig:
        log.warning("warning: %s is not drained, since joinToken gives no access to its cluster", name)
        return
    admin = order.kubeconfig or once_reachable(
        lambda: controlplanes.ask_any(keys, order.control_planes, NodeClient.admin_kubeconfig)
    )
    api = access.connect(admin)
    nodes = once_reachable(api.nodes)
    for node in (node for node in nodes if node.name == name):
        if node.control_plane:
            quorum.require_removable(health_of_planes(nodes), [name])
        _remove(api, node, keys, order.control_planes, alive=True, for_good=False)


def to_rescue(order: FlashOrder, client: NodeClient, status: DeviceStatus) -> None:
    # One at a time, so that each is judged by the cluster as the last has left it.
    with files.locked(cache.lock(f"departure-{order.keys.stack_id}")):
        if status.member:
            try:
                _leave_cluster(order)
            except controlplanes.NoHolder:
                log.info("%s has no cluster left to leave", order.node.name)
    log.info("%s: rebooting into its rescue system", order.node.name)
    client.reboot_to_rescue()
