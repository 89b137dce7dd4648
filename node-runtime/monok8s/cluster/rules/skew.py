"""Checks a node's version against its cluster's by Kubernetes' version skew policy."""

from monok8s.model.versions import Version

MAX_KUBELET_LAG = 3


def fault(node: Version, cluster: Version, *, control_plane: bool) -> str | None:
    ahead = node.minor - cluster.minor
    least, most = (0, 1) if control_plane else (-MAX_KUBELET_LAG, 0)
    if node.major == cluster.major and least <= ahead <= most:
        return None
    return (
        f"this {'control plane' if control_plane else 'worker'} has {node} and its cluster {cluster}; "
        f"give it a release from {cluster.major}.{cluster.minor + least} to {cluster.major}.{cluster.minor + most}"
    )
