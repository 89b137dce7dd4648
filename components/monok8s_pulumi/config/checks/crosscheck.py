"""Checks between keys. They skip each value that is None, whose own mistake is already reported."""

from collections.abc import Iterator
from ipaddress import IPv4Address, IPv4Interface, IPv4Network

from monok8s.base.schema import child_path
from monok8s_pulumi.config import addonkeys
from monok8s_pulumi.config.checks import endpoint, networks, origin, overlay
from monok8s_pulumi.config.checks.upgrade import check_upgrade
from monok8s_pulumi.config.mistakes import ConfigError, Mistake
from monok8s_pulumi.config.reader import Section
from monok8s_pulumi.config.rules import software
from monok8s_pulumi.workstation import boards

_PRIVATE = tuple(map(IPv4Network, ("10.0.0.0/8", "172.16.0.0/12", "192.168.0.0/16")))

# By key path.
_Devices = dict[str, Section]


def cross_check(stack: Section, *, joins: bool = False) -> Iterator[Mistake]:
    devices = {child_path("devices", name): device or {} for name, device in (stack["devices"] or {}).items()}
    cluster = stack["cluster"] or {}
    yield from _roles(devices, joins=joins)
    for path, device in devices.items():
        yield from _lab_device(path, device) if _in_lab(device) else _board_device(path, device)
        yield from _repeated_taints(path, device)
        yield from _encryption(path, device, stack["image"] or {})
    yield from _shared_addresses(devices)
    yield from _shared_serials(devices)
    yield from _lab_network({path: device for path, device in devices.items() if _in_lab(device)})
    if cluster.get("cni") == "bridge":
        yield from _one_link({path: device for path, device in devices.items() if not _in_lab(device)})
    if not joins:
        yield from endpoint.check(cluster, devices)
        yield from _overlaps(cluster, devices)
        yield from _room_for_pods(cluster, len(devices))
    yield from networks.check(cluster, devices)
    yield from _shared_board_names(devices)
    yield from _origin(stack, devices)
    yield from _image(stack["image"] or {})
    preloaded = (stack["image"] or {}).get("preload") or ()
    for index, name in enumerate(cluster.get("images") or ()):
        if name and name in preloaded:
            yield Mistake(f"cluster.images[{index}]", "is also in image.preload", "remove one")
    yield from addonkeys.check(stack)
    yield from check_upgrade(stack["upgrade"] or {}, stack["devices"] or {})


def _in_lab(device: Section) -> bool:
    return bool(device.get("board") and boards.find(device["board"]).board.emulator)


def _shared_board_names(devices: _Devices) -> Iterator[Mistake]:
    """Releases and Nodes tell boards apart by name alone."""
    first: dict[str, tuple[str, str]] = {}
    for path, device in devices.items():
        if device.get("board"):
            directory = boards.find(device["board"])
            owner, digest = first.setdefault(directory.board.name, (path, directory.digest))
            if digest != directory.digest:
                cause = f"is named {directory.board.name}, as is the different board of {owner}"
                fix = "give each board.json its own `name`"
                if directory.board.name in boards.names():
                    fix = "give both the same `board`; to move one device first, use upgrade.nodeSelector"
                yield Mistake(f"{path}.board", cause, fix)


def _origin(stack: Section, devices: _Devices) -> Iterator[Mistake]:
    used = [boards.find(device["board"]).board for device in devices.values() if device.get("board")]
    if source := (stack["image"] or {}).get("source", "auto"):
        yield from origin.check(stack["version"], source, used)


def _image(image: Section) -> Iterator[Mistake]:
    if image.get("flavor"):
        yield from software.check_packages(image["flavor"], image.get("packages") or ())
    first: dict[str, str] = {}
    for index, package in enumerate(image.get("packages") or ()):
        if package and (earlier := first.setdefault(package.partition("=")[0], package)) != package:
            yield Mistake(f"image.packages[{index}]", f"{package} is also listed as {earlier}", "remove one")
    if image.get("overlay"):
        try:
            overlay.read(image["overlay"])
        except ConfigError as error:
            yield from error.mistakes


def _addresses(devices: _Devices) -> dict[str, IPv4Interface]:
    return {f"{path}.address": IPv4Interface(d["address"]) for path, d in devices.items() if d.get("address")}


def _roles(devices: _Devices, *, joins: bool) -> Iterator[Mistake]:
    if {device.get("role") for device in devices.values()} == {"worker"} and not joins:
        yield Mistake(
            "devices",
            "has workers, but neither a control plane nor `join`",
            "give one device `role: control-plane`, or join a cluster as docs/how-to/join-another-cluster.md describes",
        )


def _lab_device(path: str, device: Section) -> Iterator[Mistake]:
    if device["gateway"]:
        yield Mistake(f"{path}.gateway", "the lab's network has no way out", "remove it")
    # Any other disk that a lab device could see would be the workstation's.
    board = boards.find(device["board"]).board
    for key, only in (("disk", board.disk), ("interface", board.interface)):
        if only and device[key] and device[key] != only:
            yield Mistake(f"{path}.{key}", f"a lab device's only {key} is {only}", "remove it")


def _board_device(path: str, device: Section) -> Iterator[Mistake]:
    if device.get("board") and device["address"] == "":
        yield Mistake(f"{path}.address", "is missing, which only a lab device's may be", "add it, as in 10.0.0.10/24")
    own = boards.find(device["board"]).board.disk if device.get("board") else ""
    if own and device["disk"] and device["disk"] != own:
        fix = "remove it, or describe the other disk in a board's directory (docs/how-to/add-a-board.md)"
        yield Mistake(f"{path}.disk", f"this board's bootloader boots only {own}", fix)
    if device.get("address") and device["gateway"]:
        address, gateway = IPv4Interface(device["address"]), IPv4Address(device["gateway"])
        network = address.network
        if gateway == address.ip or not network.network_address < gateway < network.broadcast_address:
            cause = f"{gateway} is not another host of the device's network, {network}"
            yield Mistake(f"{path}.gateway", cause, "use the router's address in that network")


def _encryption(path: str, device: Section, image: Section) -> Iterator[Mistake]:
    if not (device.get("encryptData") and device.get("board")):
        return
    if not (board := boards.find(device["board"]).board).is_generic or board.firmware_on_disk:
        yield Mistake(f"{path}.encryptData", f"needs UEFI with a TPM, which a {board.name} lacks", "remove it")
    elif image.get("flavor") == "alpine":
        yield Mistake(f"{path}.encryptData", "needs the flavor debian", "remove it, or image.flavor")


def _repeated_taints(path: str, device: Section) -> Iterator[Mistake]:
    first: dict[tuple[str, str], int] = {}
    for index, taint in enumerate(device.get("taints") or ()):
        if taint:
            pair, _, effect = taint.partition(":")
            earlier = first.setdefault((pair.partition("=")[0], effect), index)
            if earlier != index:
                yield Mistake(f"{path}.taints[{index}]", f"has the key and effect of taints[{earlier}]", "remove one")


def _shared_addresses(devices: _Devices) -> Iterator[Mistake]:
    owners: dict[IPv4Address, str] = {}
    for path, address in _addresses(devices).items():
        owner = owners.setdefault(address.ip, path)
        if owner != path:
            yield Mistake(path, f"{address.ip} is also {owner}", "give each device its own address")


def _shared_serials(devices: _Devices) -> Iterator[Mistake]:
    owners: dict[str, str] = {}
    for path, device in devices.items():
        if device.get("serial") and (owner := owners.setdefault(device["serial"], path)) != path:
            yield Mistake(f"{path}.serial", f"is also {owner}.serial", "give each device its own board")


def _lab_network(lab: _Devices) -> Iterator[Mistake]:
    private: dict[str, IPv4Interface] = {}
    for path, address in _addresses(lab).items():
        if any(address.network.subnet_of(block) for block in _PRIVATE):
            private[path] = address
        else:
            fix = f"use a subnet of {' or '.join(map(str, _PRIVATE))}, or remove the address"
            yield Mistake(path, f"{address.network} is not a private subnet, as the lab's must be", fix)
    if not private:
        return
    # Blame the odd one out, not all the others.
    subnets = [address.network for address in private.values()]
    network = max(subnets, key=subnets.count)
    witness = next(path for path, address in private.items() if address.network == network)
    for path, address in private.items():
        if address.network != network:
            cause = f"{address} is not in {network}, the subnet of {witness}"
            yield Mistake(path, cause, "put all lab devices in one subnet, with one prefix length")
        elif address.ip == network[1]:
            yield Mistake(path, f"{address.ip} is the workstation's address in the lab", "use a later address")
    if len(lab) > network.num_addresses - 3:
        cause = f"{network} is too small for {len(lab)} lab devices and the workstation"
        yield Mistake(witness, cause, "use a shorter prefix length")


def _are_neighbours(one: IPv4Interface, other: IPv4Interface) -> bool:
    return one.ip in other.network and other.ip in one.network


def _one_link(devices: _Devices) -> Iterator[Mistake]:
    """With the bridge, a node routes to another's pods through that node's address, which must be a neighbour."""
    addresses = _addresses(devices)
    if not addresses:
        return
    subnets = [address.network for address in addresses.values()]
    commonest = max(subnets, key=subnets.count)
    accepted: dict[str, IPv4Interface] = {}
    # Those of the commonest network come first, so that the odd one out is blamed.
    for path, address in sorted(addresses.items(), key=lambda item: item[1].network != commonest):
        if witness := next((key for key, other in accepted.items() if not _are_neighbours(address, other)), None):
            cause = f"{address} is not on one link with {witness}, {accepted[witness]}, as `cluster.cni: bridge` needs"
            yield Mistake(
                path, cause, "put all devices in one subnet, or set cluster.cni to another pod network than `bridge`"
            )
        else:
            accepted[path] = address


def _overlaps(cluster: Section, devices: _Devices) -> Iterator[Mistake]:
    taken: dict[IPv4Network, str] = {}
    for path, address in _addresses(devices).items():
        taken.setdefault(address.network, f"the network of {path}")
    if cluster.get("virtualIP") not in (None, "", "none") and not taken:
        taken[IPv4Interface(f"{cluster['virtualIP']}/24").network] = "the lab's network around cluster.virtualIP"
    for key in ("serviceSubnet", "podSubnet"):
        if not cluster.get(key):
            continue
        subnet = IPv4Network(cluster[key])
        for other, owner in taken.items():
            if subnet.overlaps(other):
                yield Mistake(f"cluster.{key}", f"{subnet} overlaps {other}, {owner}", "move one to a free range")
        taken.setdefault(subnet, f"which is cluster.{key}")


def _room_for_pods(cluster: Section, device_count: int) -> Iterator[Mistake]:
    if cluster.get("podSubnet"):
        subnet = IPv4Network(cluster["podSubnet"])
        if subnet.num_addresses < 256 * device_count:
            cause = f"{subnet} is too small to give each of {device_count} devices a /24"
            yield Mistake("cluster.podSubnet", cause, f"use a /{24 - (device_count - 1).bit_length()} or larger subnet")
