"""Refuses a rollout that would take etcd to a new minor from a patch that is too old."""

from collections.abc import Sequence
from contextlib import suppress

from monok8s.base.errors import Failure
from monok8s.cluster.rules import etcd_upgrade
from monok8s.cluster.rules.kubeadm import etcd_version
from monok8s.kube.api import Api
from monok8s.model import minors
from monok8s.model.nodes import Node
from monok8s.model.versions import ReleaseId, Version
from monok8s.upgrade.rules.plan import NodeUpgrade


def _series(release: ReleaseId) -> tuple[int, int]:
    """The release's etcd minor, which is the same for every `image.source`."""
    return etcd_version(minor.etcd_tag if (minor := minors.of(release.version)) else "0.0.0").series


def _running(api: Api) -> dict[str, Version]:
    found = {}
    pods = api.read("/api/v1/namespaces/kube-system/pods", labelSelector="component=etcd,tier=control-plane")
    for pod in pods["items"]:
        # An image named by digest has no version.
        with suppress(Failure, KeyError):
            found[pod["spec"]["nodeName"]] = etcd_version(pod["spec"]["containers"][0]["image"].rpartition(":")[2])
    return found


def require_ready(api: Api, upgrades: Sequence[NodeUpgrade], nodes: Sequence[Node]) -> None:
    """Checks each control plane's first upgrade only: after it the node runs one of our releases' etcd versions."""
    planes = {node.name for node in nodes if node.control_plane}
    first = {upgrade.node: upgrade for upgrade in reversed(upgrades) if upgrade.node in planes}
    crossing = [upgrade for upgrade in first.values() if _series(upgrade.to) > _series(upgrade.source)]
    if len(planes) > 1 and crossing:
        wanted = _series(crossing[0].to)
        # A member that stops at an earlier release on its way gets a newer patch there.
        stopping = {name for name, upgrade in first.items() if _series(upgrade.to) < wanted}
        running = {name: version for name, version in _running(api).items() if name not in stopping}
        etcd_upgrade.require_ready(running, wanted)
