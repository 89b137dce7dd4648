"""Defragments etcd, one member at a time."""

from monok8s.base.errors import Failure
from monok8s_pulumi.device import controlplanes
from monok8s_pulumi.operations.stack import Stack


def run(stack: Stack) -> None:
    if not (hosts := [device.host for device in stack.control_planes]):
        raise Failure(f"the stack {stack.name} has no control plane, and so no etcd")
    nodes = controlplanes.holders(stack.keys, hosts)
    leaders = [member.name for member in nodes[0].etcd_members() if member.leader]
    # While the leader works, no member takes a write.
    for node in sorted(nodes, key=lambda node: node.name in leaders):
        node.defragment_etcd()
    if left := [host.name for host in hosts if host.name not in {node.name for node in nodes}]:
        raise Failure(f"the member on {' and '.join(left)} is not defragmented; start it, and run this again")
