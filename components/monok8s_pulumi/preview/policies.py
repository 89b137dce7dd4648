"""What a preview says when NetworkPolicies will begin or cease to count."""

from collections.abc import Sequence

from monok8s.cluster import routes
from monok8s.kube.api import NETWORK_POLICIES, Api
from monok8s.kube.informer import key_of
from monok8s.model import names
from monok8s.model.nodes import Node
from monok8s_pulumi.config import ClusterConfig

_MOST_NAMED = 50


def notice(api: Api, cluster: ClusterConfig, nodes: Sequence[Node]) -> str:
    if cluster.cni != "bridge":
        return ""
    is_enforced = routes.enforcing(api.get(api.config_maps, names.ROUTE_TABLE) or {}) is not None
    if is_enforced == cluster.network_policy or not (found := sorted(map(key_of, api.items(NETWORK_POLICIES)))):
        return ""
    listed = ", ".join(found[:_MOST_NAMED]) + (f" and {len(found) - _MOST_NAMED} more" * (len(found) > _MOST_NAMED))
    if is_enforced:
        return f"monok8s will no longer enforce these NetworkPolicies: {listed}"
    old = [node.name for node in nodes if node.is_legacy]
    when = f"once {', '.join(old)} {'has' if len(old) == 1 else 'have'} been upgraded" if old else "with this update"
    return (
        f"these NetworkPolicies have been ignored, and begin to count {when}: {listed}. Check that they allow what "
        "their pods need, DNS too, or set `cluster.networkPolicy: false`"
    )
