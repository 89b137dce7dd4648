"""Reads `links`: a node's ports other than for its management address, and its VLANs, bonds and bridges."""

import re
from collections.abc import Iterable, Iterator, Mapping
from graphlib import CycleError, TopologicalSorter
from ipaddress import ip_address, ip_interface, ip_network

from monok8s.base import schema
from monok8s.base.documents import Record
from monok8s.base.schema import Fault, Invalid

DHCP = "dhcp"
_RESERVED = re.compile(r"lo|all|default|localdns|cni\d+|(veth|kube-).*")
_BOND_MODES = ("active-backup", "802.3ad", "balance-rr", "balance-xor", "balance-tlb", "balance-alb", "broadcast")


class Vlan(Record, frozen=True, kw_only=True):
    link: str
    id: int


class Group(Record, frozen=True, kw_only=True):
    links: tuple[str, ...] = ()
    # Of a bond.
    mode: str = _BOND_MODES[0]


class Route(Record, frozen=True, kw_only=True):
    to: str
    via: str = ""


class Link(Record, frozen=True, kw_only=True):
    address: tuple[str, ...] = ()
    mtu: int = 0
    routes: tuple[Route, ...] = ()
    vlan: Vlan | None = None
    bond: Group | None = None
    bridge: Group | None = None

    @property
    def static(self) -> list[str]:
        return [address for address in self.address if address != DHCP]

    @property
    def members(self) -> tuple[str, ...]:
        return (self.bond or self.bridge or Group()).links

    @property
    def lower(self) -> tuple[str, ...]:
        """The links that must be there first."""
        return (self.vlan.link,) if self.vlan else self.members

    @property
    def kind(self) -> tuple[str, ...]:
        """The arguments of `ip link add`. Empty for a port."""
        if self.vlan:
            return ("link", self.vlan.link, "type", "vlan", "id", str(self.vlan.id))
        if self.bond:
            # Without miimon, a bond does not notice a pulled cable.
            return ("type", "bond", "mode", self.bond.mode, "miimon", "100")
        return ("type", "bridge") if self.bridge else ()


Links = Mapping[str, Link]


def _name(value: object) -> str:
    name = str(schema.matching(r"[A-Za-z][\w.-]{0,14}", "a link's name of up to 15 characters", "eth1")(value))
    if _RESERVED.fullmatch(name):
        raise Invalid("is a name that the kernel or the pod network uses", "choose another")
    return name


def _address(value: object) -> str:
    if (text := schema.text(value).strip().lower()) == DHCP:
        return text
    try:
        address = ip_interface(text)
    except ValueError:
        address = None
    if not address or "/" not in text or "%" in text:
        raise Invalid("is not an address with a prefix length", "write it as in 192.0.2.7/24, or write dhcp")
    if address.ip.is_loopback or address.ip.is_multicast or address.ip.is_unspecified:
        raise Invalid("is not a host's address", "use one that other machines can reach")
    return str(address)


def _destination(value: object) -> str:
    try:
        return str(ip_network(schema.text(value).strip().replace("%", " ")))
    except ValueError:
        raise Invalid("is not the start of a subnet", "write it as in 203.0.113.0/24, or 0.0.0.0/0 for all") from None


def _router(value: object) -> str:
    try:
        return str(ip_address(schema.text(value).strip().replace("%", " ")))
    except ValueError:
        raise Invalid("is not an address", "write the router's, with no prefix length") from None


_members = schema.list_of(_name, 16)
_FIELDS = {
    "address": schema.list_of(_address, 16),
    "mtu": schema.whole(1280, 65535),
    "routes": schema.list_of(schema.record({"to": _destination, "via": _router}, "to"), 64),
    "vlan": schema.record({"link": _name, "id": schema.whole(1, 4094)}, "link", "id"),
    "bond": schema.record({"links": _members, "mode": schema.one_of(*_BOND_MODES)}, "links"),
    "bridge": schema.record({"links": _members}),
}
read = schema.map_of(schema.record(_FIELDS), _name)


def ordered(links: Links) -> list[str]:
    """Each comes after those that it lies on."""
    order = TopologicalSorter({name: links[name].lower for name in sorted(links)}).static_order()
    return [name for name in order if name in links]


def _own_faults(name: str, link: Link) -> Iterator[Fault]:
    if sum(map(bool, (link.vlan, link.bond, link.bridge))) > 1:
        yield Fault((name,), "has more than one of vlan, bond and bridge", "make a link of each")
    if DHCP in link.address and any("." in address for address in link.static):
        yield Fault((name, "address"), "has both dhcp and an IPv4 address", "remove one")
    for index, route in enumerate(link.routes):
        if route.via and (":" in route.via) != (":" in route.to):
            yield Fault((name, "routes", index, "via"), "is of another IP version than `to`", "use the same")


def _claims(link: Link) -> Iterator[tuple[str, str]]:
    """What no two links may share, each with its field."""
    yield from (("bond" if link.bond else "bridge", f"the member {member}") for member in link.members)
    yield from (("address", f"the address {ip_interface(address).ip}") for address in link.static)
    yield from (("routes", f"a route to {route.to}") for route in link.routes)
    if link.vlan:
        yield "vlan", f"the VLAN {link.vlan.id} of {link.vlan.link}"


def faults(links: Links) -> Iterator[Fault]:
    owners: dict[str, str] = {}
    for name, link in links.items():
        yield from _own_faults(name, link)
        for field, claim in _claims(link):
            if claim in owners:
                yield Fault((name, field), f"has {claim}, which {owners[claim]} already has", "remove one")
            owners[claim] = name
        for member in link.members:
            if (lower := links.get(member, Link())).address or lower.routes:
                yield Fault((member,), f"has an address or routes, and is a member of {name}", f"move them to {name}")
    try:
        ordered(links)
    except CycleError as cycle:
        yield Fault((cycle.args[1][0],), "lies on itself", "put it on a port")


def conflicts(links: Links, management: str, subnets: Iterable[str]) -> Iterator[Fault]:
    """With the port of the management address, and with the subnets of pods and Services."""
    reason = "which must stay a plain port, so that the rescue system can be reached"
    networks = [ip_network(subnet, strict=False) for subnet in subnets if subnet]
    for name, link in links.items():
        if management in link.members or (name == management and (link.kind or DHCP in link.address)):
            yield Fault((name,), f"takes over {management}, {reason}", "use another, or change `interface`")
        for address in link.static:
            for network in (network for network in networks if network.overlaps(ip_interface(address).network)):
                yield Fault((name, "address"), f"overlaps the cluster's subnet {network}", "use a free range")
