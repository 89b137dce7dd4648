"""Chooses the lab's subnet and its devices' addresses."""

from collections.abc import Collection
from ipaddress import IPv4Address, IPv4Interface, IPv4Network

from monok8s.base.errors import Failure

_POOLS = ("10.213.0.0/16", "172.27.0.0/16", "192.168.192.0/18")


def free_subnet(wanted: IPv4Network | None, taken: Collection[IPv4Network]) -> IPv4Network:
    if wanted:
        if clash := next((network for network in taken if network.overlaps(wanted)), None):
            raise Failure(
                f"the lab's subnet {wanted} overlaps {clash}, which this machine already uses; "
                "give the lab devices other addresses, or none"
            )
        return wanted
    for pool in _POOLS:
        for subnet in IPv4Network(pool).subnets(new_prefix=24):
            if not any(subnet.overlaps(network) for network in taken):
                return subnet
    raise Failure(f"this machine uses all of {', '.join(_POOLS)}; give each lab device an `address`")


def free_address(subnet: IPv4Network, taken: Collection[IPv4Address], *, from_top: bool = False) -> IPv4Interface:
    # The first is the workstation's.
    hosts = range(2, subnet.num_addresses - 1)
    for index in reversed(hosts) if from_top else hosts:
        if (address := subnet[index]) not in taken:
            return IPv4Interface((address, subnet.prefixlen))
    raise Failure(f"the lab's subnet {subnet} is full; remove a device")


def holds(subnet: IPv4Network, endpoint: str) -> bool:
    try:
        return IPv4Address(endpoint.rpartition(":")[0]) in subnet
    except ValueError:
        return False
