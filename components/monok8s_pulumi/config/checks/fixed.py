"""What a device keeps from its flash, and the way to change it even so."""

from collections.abc import Iterator

from msgspec.structs import replace

from monok8s.base.schema import child_path
from monok8s.config.rules.changes import management_of, with_management
from monok8s.model.nodeconfig import NodeConfig
from monok8s_pulumi.config.mistakes import Mistake

_NEW_CLUSTER = "set it back. Another value needs a new cluster: see docs/how-to/change-the-fleet.md"
_LATER = "set it back. A stack can change it only on a device that it already has"


def _of_cluster(node: NodeConfig) -> dict[str, str]:
    return {
        "name": node.cluster_name,
        "podSubnet": node.pod_subnet,
        "serviceSubnet": node.service_subnet,
        "podSubnet6": node.pod_subnet6,
        "serviceSubnet6": node.service_subnet6,
        "domain": node.cluster_domain,
        "endpoint": node.api_server_endpoint,
    }


def _of_device(node: NodeConfig, board: str) -> dict[str, str]:
    network = node.network
    return {
        "role": node.cluster_role,
        "board": board,
        "address": network.management_cidr,
        "gateway": network.management_gateway,
        "address6": network.management_cidr6,
        "gateway6": network.management_gateway6,
        "interface": network.management_iface,
    }


def _way(path: str, key: str, *, in_lab: bool = False) -> str:
    if key in ("gateway", "interface"):
        return _LATER
    if key not in ("board", "address"):
        return f"set it back, or raise {path}.generation too, which reinstalls the device"
    if in_lab:
        return "set it back, or remove the device, run `pulumi up`, and add it again"
    return f"set it back, or raise {path}.generation too and start the device into the installer, which erases it"


def moved(was: NodeConfig, now: NodeConfig) -> NodeConfig:
    """`was`, with those values of `now` that a stack can change on a running device."""
    management = management_of(now)
    if was.is_control_plane:
        management = replace(management, address=was.network.management_cidr)
    # An external worker has none until it joins, and a stack cannot move between clusters.
    endpoint = was.api_server_endpoint and (now.api_server_endpoint or was.api_server_endpoint)
    return replace(with_management(was, management), api_server_endpoint=endpoint, virtual_ip=now.virtual_ip)


def other_disk(name: str, was: str, now: str) -> Iterator[Mistake]:
    """A device with no `disk` has had only one, which may be named later."""
    if was and now and was != now:
        path = child_path("devices", name)
        yield Mistake(f"{path}.disk", f"cannot change on {name}, which was flashed with {was}", _way(path, "board"))


def other_encryption(name: str, was: bool, now: bool) -> Iterator[Mistake]:
    if was != now:
        path = child_path("devices", name)
        cause = f"cannot change on {name}, which was flashed with {str(was).lower()}"
        yield Mistake(f"{path}.encryptData", cause, _way(path, "encryptData"))


def changed(was: NodeConfig, now: NodeConfig, boards: tuple[str, str], *, in_lab: bool) -> Iterator[Mistake]:
    def cause(old: str) -> str:
        return f"cannot change on {was.name}, which was flashed with {old or 'none'}"

    path = child_path("devices", was.name)
    before, after = _of_device(was, boards[0]), _of_device(now, boards[1])
    for key in (key for key in before if before[key] != after[key]):
        yield Mistake(f"{path}.{key}", cause(before[key]), _way(path, key, in_lab=in_lab))
    before, after = _of_cluster(was), _of_cluster(now)
    for key in (key for key in before if before[key] != after[key]):
        yield Mistake(f"cluster.{key}", cause(before[key]), _LATER if key == "endpoint" else _NEW_CLUSTER)
    if was.is_control_plane and now.is_control_plane and was.virtual_ip != now.virtual_ip:
        yield Mistake("cluster.virtualIP", cause(was.virtual_ip), _LATER)
