"""What a device keeps from its flash, and the way to change it even so."""

from collections.abc import Iterator

from monok8s.base.schema import child_path
from monok8s.model.nodeconfig import NodeConfig
from monok8s_pulumi.config.mistakes import Mistake

_NEW_CLUSTER = "set it back. Another value needs a new cluster: see docs/how-to/change-the-fleet.md"
_RESTORE = "set it back, or move the cluster with a backup: see docs/how-to/back-up-and-restore.md"


def _of_cluster(node: NodeConfig) -> dict[str, str]:
    return {
        "name": node.cluster_name,
        "podSubnet": node.pod_subnet,
        "serviceSubnet": node.service_subnet,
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
        "interface": network.management_iface,
    }


def _way(path: str, key: str, *, in_lab: bool) -> str:
    if key not in ("board", "address"):
        return f"set it back, or raise {path}.generation too, which reinstalls the device"
    if in_lab:
        return "set it back, or remove the device, run `pulumi up`, and add it again"
    return f"set it back, or raise {path}.generation too and start the device into the installer, which erases it"


def changed(was: NodeConfig, now: NodeConfig, boards: tuple[str, str], *, in_lab: bool) -> Iterator[Mistake]:
    def cause(old: str) -> str:
        return f"cannot change on {was.name}, which was flashed with {old or 'none'}"

    path = child_path("devices", was.name)
    before, after = _of_device(was, boards[0]), _of_device(now, boards[1])
    for key in (key for key in before if before[key] != after[key]):
        yield Mistake(f"{path}.{key}", cause(before[key]), _way(path, key, in_lab=in_lab))
    before, after = _of_cluster(was), _of_cluster(now)
    for key in (key for key in before if before[key] != after[key]):
        yield Mistake(f"cluster.{key}", cause(before[key]), _RESTORE if key == "endpoint" else _NEW_CLUSTER)
    if was.is_control_plane and now.is_control_plane and was.virtual_ip != now.virtual_ip:
        yield Mistake("cluster.virtualIP", cause(was.virtual_ip), _RESTORE)
