"""Checks of `links` and of IPv6 against other keys. They skip each value that is None, whose mistake is reported."""

from collections.abc import Iterator, Mapping
from ipaddress import IPv6Address, IPv6Interface, IPv6Network

import msgspec

from monok8s.addons import registry as addons
from monok8s.config.rules import links
from monok8s_pulumi.config.mistakes import Mistake
from monok8s_pulumi.config.nodesettings import mistakes
from monok8s_pulumi.config.reader import Section
from monok8s_pulumi.workstation import boards

_SUBNETS = ("podSubnet", "serviceSubnet", "podSubnet6", "serviceSubnet6")


def _links(path: str, device: Section, cluster: Section) -> Iterator[Mistake]:
    if device.get("links") and device.get("board"):
        management = device["interface"] or boards.find(device["board"]).board.interface
        given = msgspec.convert(device["links"], dict[str, links.Link])
        yield from mistakes(
            f"{path}.links", links.conflicts(given, management, (cluster.get(k) or "" for k in _SUBNETS))
        )


def _addresses(devices: Mapping[str, Section], subnets: list[IPv6Network], *, one_link: bool) -> Iterator[Mistake]:
    given = {path: IPv6Interface(device["address6"]) for path, device in devices.items() if device.get("address6")}
    owners: dict[IPv6Address, str] = {}
    for path, device in devices.items():
        if device.get("gateway6") and device["address6"] == "":
            yield Mistake(f"{path}.gateway6", "is of no use without address6", "set that too")
        address, (first, usual) = given.get(path), next(iter(given.items()), ("", None))
        if (
            one_link
            and usual
            and device.get("address6") is not None
            and (not address or address.ip not in usual.network)
        ):
            cause = f"is not in {usual.network}, the network of {first}, as `cluster.cni: bridge` needs"
            yield Mistake(f"{path}.address6", cause, "give every device an address there, or none")
        if address and (owner := owners.setdefault(address.ip, path)) != path:
            yield Mistake(f"{path}.address6", f"is also {owner}.address6", "give each device its own address")
        for subnet in (subnet for subnet in subnets if address and subnet.overlaps(address.network)):
            yield Mistake(f"{path}.address6", f"overlaps the cluster's subnet {subnet}", "move one to a free range")


def _subnets(cluster: Section, device_count: int) -> Iterator[Mistake]:
    pods, services = cluster.get("podSubnet6"), cluster.get("serviceSubnet6")
    if (pods, services).count("") == 1 and (pods or services):
        missing, example = ("serviceSubnet6", "fd00:10:96::/112") if pods else ("podSubnet6", "fd00:10:244::/56")
        yield Mistake(f"cluster.{missing}", "is missing, and IPv6 needs both subnets", f"set it, as to {example}")
    if pods and services and IPv6Network(pods).overlaps(IPv6Network(services)):
        yield Mistake("cluster.serviceSubnet6", "overlaps cluster.podSubnet6", "move one to a free range")
    if pods and 1 << (64 - IPv6Network(pods).prefixlen) < device_count:
        cause = f"is too small to give each of {device_count} devices a /64"
        yield Mistake("cluster.podSubnet6", cause, "use a shorter prefix length")
    if pods and (addon := addons.pod_network(cluster.get("cni") or "")):
        yield Mistake("cluster.podSubnet6", f"does not work with `cni: {addon.name}`", "use `bridge` or `none`")


def check(cluster: Section, devices: Mapping[str, Section]) -> Iterator[Mistake]:
    for path, device in devices.items():
        yield from _links(path, device, cluster)
    yield from _subnets(cluster, len(devices))
    subnets = [IPv6Network(cluster[key]) for key in _SUBNETS[2:] if cluster.get(key)]
    yield from _addresses(devices, subnets, one_link=bool(subnets) and cluster.get("cni") == "bridge")
