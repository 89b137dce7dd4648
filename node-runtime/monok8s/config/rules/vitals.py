"""Whether new settings have broken a node. It need only do what it did before them."""

from collections.abc import Mapping
from enum import Flag, auto
from typing import Any, NamedTuple

from monok8s.model.nodes import Object


class Watch(Flag):
    """What a trial observes."""

    NOTHING = 0
    # With its Node and its pods.
    KUBELET = auto()
    NODE_DNS = auto()
    POD_DNS = auto()
    # Someone logs in anew.
    WORKSTATION = auto()
    NETWORK = KUBELET | NODE_DNS | POD_DNS | WORKSTATION


class ClusterView(NamedTuple):
    """What the API says of this node."""

    # The conditions that are not as they should be, with their messages.
    troubles: dict[str, str]
    renewed: str
    running: frozenset[str]
    # The pods that the kubelet has evicted or not admitted, by uid.
    turned_away: dict[str, str]


class Vitals(NamedTuple):
    kubelet: bool = False
    # None while the API does not answer.
    view: ClusterView | None = None
    node_dns: bool = False
    pod_dns: bool = False

    @property
    def working(self) -> Watch:
        states = {Watch.KUBELET: self.kubelet, Watch.NODE_DNS: self.node_dns, Watch.POD_DNS: self.pod_dns}
        return Watch(sum(watch.value for watch, works in states.items() if works))

    def only(self, watch: Watch) -> "Vitals":
        kept = self.working & watch
        view = self.view if Watch.KUBELET in kept else None
        return Vitals(Watch.KUBELET in kept, view, Watch.NODE_DNS in kept, Watch.POD_DNS in kept)


def view_of(node: Object, lease: Object, pods: list[Object]) -> ClusterView:
    conditions: list[Mapping[str, Any]] = node.get("status", {}).get("conditions") or []
    troubles = {
        "not Ready" if condition["type"] == "Ready" else f"under {condition['type']}": condition.get("message", "")
        for condition in conditions
        if (condition["status"] != "True" if condition["type"] == "Ready" else _is_pressure(condition))
    }
    running, turned_away = set(), {}
    for pod in pods:
        metadata, status = pod["metadata"], pod.get("status", {})
        reason = status.get("reason", "")
        if status.get("phase") == "Running":
            running.add(metadata["uid"])
        elif status.get("phase") == "Failed" and reason not in ("", "DeadlineExceeded"):
            turned_away[metadata["uid"]] = f"{metadata['namespace']}/{metadata['name']} ({reason})"
    return ClusterView(troubles, lease.get("spec", {}).get("renewTime", ""), frozenset(running), turned_away)


def _is_pressure(condition: Mapping[str, Any]) -> bool:
    return bool(condition["type"].endswith("Pressure") and condition["status"] == "True")


def harm(before: Vitals, now: Vitals) -> str | None:
    """Finds damage that no waiting will repair."""
    if not before.view or not now.view:
        return None
    if lost := [pod for uid, pod in now.view.turned_away.items() if uid in before.view.running]:
        return f"the kubelet has turned away {', '.join(sorted(lost)[:3])}"
    new = [trouble for trouble in now.view.troubles if trouble != "not Ready" and trouble not in before.view.troubles]
    return f"the Node is {new[0]}" if new else None


def missing(before: Vitals, now: Vitals) -> str | None:
    if before.kubelet and not now.kubelet:
        return "the kubelet does not come up"
    if before.view:
        if not now.view:
            return "the cluster's API does not answer"
        if now.view.renewed == before.view.renewed:
            return "the kubelet has not reported to the cluster"
        if "not Ready" in now.view.troubles and "not Ready" not in before.view.troubles:
            return f"the Node is not Ready ({now.view.troubles['not Ready'][:300]})"
    if before.node_dns and not now.node_dns:
        return "the node's DNS does not answer"
    return "the pods' DNS does not answer" if before.pod_dns and not now.pod_dns else None
