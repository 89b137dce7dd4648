"""Checks of how the control planes are reached. They skip each value that is None, whose mistake is reported."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from ipaddress import IPv4Address, IPv4Interface, IPv4Network

from monok8s.model import names
from monok8s_pulumi.config.mistakes import Mistake
from monok8s_pulumi.config.reader import Section
from monok8s_pulumi.workstation import boards

# etcd's own advice. Each more makes every write slower.
MAX_CONTROL_PLANES = 7
_KEY = "cluster.virtualIP"


def _address(text: str) -> IPv4Address | None:
    with suppress(ValueError):
        return IPv4Address(text)
    return None


def _in_lab(device: Section) -> bool:
    return bool(device.get("board") and boards.find(device["board"]).board.emulator)


def _networks(
    planes: Mapping[str, Section], devices: Mapping[str, Section], near: IPv4Address
) -> dict[str, IPv4Network]:
    """A lab with no address of its own is made around the virtual IP."""
    given = (device["address"] for device in devices.values() if _in_lab(device) and device["address"])
    lab = next(given, f"{near}/24" if near.is_private else None)
    found = {path: plane["address"] or (_in_lab(plane) and lab) for path, plane in planes.items()}
    return {path: IPv4Interface(address).network for path, address in found.items() if address}


def _virtual(
    address: IPv4Address, endpoint: str, planes: Mapping[str, Section], devices: Mapping[str, Section]
) -> Iterator[Mistake]:
    host, _, port = endpoint.rpartition(":")
    if endpoint and (_address(host) not in (None, address) or int(port) != names.API_PORT):
        fix = f"remove it, or give a name that leads to {address}, with no port"
        yield Mistake("cluster.endpoint", f"is not the virtual IP's port {names.API_PORT}", fix)
    networks, lab = _networks(planes, devices, address), any(map(_in_lab, planes.values()))
    if lab and not address.is_private:
        yield Mistake(_KEY, f"{address} is not a private address, as the lab's are", "use one such as 10.213.9.100")
    for path, network in networks.items():
        if not network[int(lab)] < address < network.broadcast_address:
            yield Mistake(_KEY, f"{address} is no free address of {network}, the network of {path}", "use one that is")
            return
    for path, device in devices.items():
        for key in ("address", "gateway"):
            if device.get(key) and IPv4Interface(device[key]).ip == address:
                yield Mistake(_KEY, f"{address} is also {path}.{key}", "use an address that nothing else has")
                return


def check(cluster: Section, devices: Mapping[str, Section]) -> Iterator[Mistake]:
    planes = {path: device for path, device in devices.items() if device.get("role") == "control-plane"}
    for path in list(planes)[MAX_CONTROL_PLANES:][:1]:
        yield Mistake(f"{path}.role", f"a cluster has at most {MAX_CONTROL_PLANES} control planes", "make it a worker")
    endpoint, virtual = cluster.get("endpoint"), cluster.get("virtualIP")
    if endpoint is None or virtual is None:
        return
    if address := _address(virtual):
        yield from _virtual(address, endpoint, planes, devices)
    elif len(planes) > 1:
        address = _address(endpoint.rpartition(":")[0])
        own = [IPv4Interface(plane["address"]).ip for plane in planes.values() if plane["address"]]
        if not endpoint or address in own:
            cause = f"is {'one control plane' if endpoint else 'missing'}, and {len(planes)} need one that they share"
            yield Mistake("cluster.endpoint", cause, f"set {_KEY} to a free address, or give your load balancer's")
        elif address and not virtual and any(address in net for net in _networks(planes, devices, address).values()):
            cause = f"is missing, and it is unclear who holds {address}"
            yield Mistake(_KEY, cause, f"set it to {address} for the control planes, or to `none` for a load balancer")
