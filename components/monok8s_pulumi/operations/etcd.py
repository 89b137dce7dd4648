"""`monok8s etcd`."""

from monok8s.base.errors import Failure
from monok8s_pulumi.device import controlplanes, encryption
from monok8s_pulumi.device.encryption import Outcome
from monok8s_pulumi.device.ssh import Host
from monok8s_pulumi.operations.stack import Stack


def hosts(stack: Stack) -> list[Host]:
    if not (found := [device.host for device in stack.control_planes]):
        raise Failure(f"the stack {stack.name} has no control plane, and so no etcd")
    return found


def defragment(stack: Stack) -> None:
    nodes = controlplanes.holders(stack.keys, hosts(stack))
    leaders = [member.name for member in nodes[0].etcd_members() if member.leader]
    # While the leader works, no member takes a write.
    for node in sorted(nodes, key=lambda node: node.name in leaders):
        node.defragment_etcd()
    if left := [host.name for host in hosts(stack) if host.name not in {node.name for node in nodes}]:
        raise Failure(f"the member on {' and '.join(left)} is not defragmented; start it, and run this again")


def encrypt(stack: Stack, *, rotate: bool) -> None:
    outcome = encryption.ensure([stack.client(host.name) for host in hosts(stack)], rotate=rotate)
    if outcome is not Outcome.ENCRYPTED:
        raise Failure(f"nothing was changed: {outcome}")
    print(f"{outcome}. Snapshots and backups from before have the Secrets as they were; fetch a new backup")
