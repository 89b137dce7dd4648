"""Warns of what an update will erase or drop."""

from collections.abc import Mapping, Sequence
from ipaddress import IPv4Interface

import pulumi

from monok8s.base.errors import Failure
from monok8s.kube.api import Api
from monok8s.model.nodes import Node
from monok8s_pulumi.config import DeviceConfig
from monok8s_pulumi.device import staticpods
from monok8s_pulumi.device.client import NodeClient
from monok8s_pulumi.device.ssh import Host
from monok8s_pulumi.kube import configmaps, volumes
from monok8s_pulumi.workstation import boards
from monok8s_pulumi.workstation.keys import StackKeys


def _is_in_lab(node: Node, configs: Mapping[str, DeviceConfig]) -> bool:
    """Whether the Node is a lab device. A board in a directory can be found only through a device that remains."""
    used = {(board := boards.find(config.board).board).name: board for config in configs.values()}
    try:
        return bool((used.get(node.board) or boards.find(node.board).board).emulator)
    except Failure:
        return False


def sentence(node: Node, configs: Mapping[str, DeviceConfig]) -> str:
    """Says what will happen to a Node that is about to be removed, and to its disk."""
    name = node.name
    leaves = (
        "drained and removed from the cluster" if node.ready else "removed from the cluster undrained, as it is down"
    )
    leaves += ", with its etcd member" * node.control_plane
    if config := configs.get(name):
        return f"{name} has the new generation {config.generation}: it will be {leaves}, and its disk will be erased."
    gone = f"{name} is no longer in `devices`: it will be {leaves}"
    if _is_in_lab(node, configs):
        return f"{gone}, and its disk will be erased. A device under another name is a new one, with a blank disk."
    for other, config in configs.items():
        if config.address and str(IPv4Interface(config.address).ip) == node.address:
            return (
                f"{gone}. {other} has its address: a device cannot be renamed, so it must be started into the "
                f"installer and flashed as {other}, and its disk will be erased."
            )
    return f"{gone}. Its disk is not erased, and no pod reaches the data there any more."


def removal_warnings(
    api: Api, leaving: Sequence[Node], staying: Sequence[Node], configs: Mapping[str, DeviceConfig]
) -> list[str]:
    lines = []
    for node in leaving:
        try:
            found = volumes.on(api, node, staying)
            storage = f"Volumes that live there: {', '.join(found)}." if found else "No volume is bound to it."
        except Failure as failure:
            storage = f"Its volumes cannot be listed, since {failure}."
        lines.append(f"{sentence(node, configs)} {storage}")
    return lines


def warn_of_static_pod_edits(
    api: Api, keys: StackKeys, control_planes: Sequence[Node], parent: pulumi.Resource
) -> None:
    """Warns of manual edits to these control planes' static pods, which the upgrade will drop."""
    for node in control_planes:
        if not (node.release and node.address):
            continue
        client = NodeClient(keys, Host(name=node.name, address=node.address))
        try:
            edits = staticpods.edits(client, node, node.release.version, configmaps.of_kubeadm(api))
        except Failure as failure:
            pulumi.log.warn(
                f"the upgrade drops any edit of {node.name}'s static pods, unchecked since {failure}", parent
            )
            continue
        if edits:
            listed = "; ".join(f"{component}: {', '.join(lost)}" for component, lost in edits.items())
            pulumi.log.warn(
                f"the upgrade writes the static pods of {node.name} anew, and drops what was edited in "
                f"/etc/kubernetes/manifests ({listed}). To keep it, first add it to `extraArgs` or `extraVolumes` with "
                "`kubectl --namespace=kube-system edit configmap kubeadm-config`",
                parent,
            )
