"""Pods that a drain must not evict all at once: CoreDNS, and those without which no Node can be uncordoned."""

from collections.abc import Iterable, Iterator, Sequence
from enum import Enum, auto
from typing import NamedTuple

import msgspec

from monok8s.model.nodes import Object, has_ended, is_ready
from monok8s.model.policy import Selector


class Group(NamedTuple):
    title: str
    namespace: str
    selector: Selector
    # 0 if it is not known.
    replicas: int = 0

    def has(self, pod: Object) -> bool:
        metadata = pod["metadata"]
        return metadata["namespace"] == self.namespace and self.selector.matches(metadata.get("labels", {}))


def of_coredns(deployment: Object) -> Group | None:
    """A single replica is back sooner if it is evicted than if it waits out the reboot."""
    spec = deployment["spec"]
    selector, replicas = msgspec.convert(spec["selector"], Selector), spec.get("replicas", 1)
    return Group("CoreDNS", deployment["metadata"]["namespace"], selector, replicas) if replicas > 1 else None


def _covers_node_updates(rule: Object) -> bool:
    needed = {"apiGroups": {"", "*"}, "operations": {"UPDATE", "*"}, "resources": {"nodes", "*", "*/*"}}
    return all(values.intersection(rule.get(key, ())) for key, values in needed.items())


def node_webhooks(configurations: Iterable[Object]) -> Iterator[tuple[str, Object]]:
    """The name and Service of each admission webhook that refuses changes of Nodes while it does not answer."""
    for configuration in configurations:
        for webhook in configuration.get("webhooks") or ():
            service = webhook["clientConfig"].get("service")
            fails_closed = webhook.get("failurePolicy") != "Ignore"
            if service and fails_closed and any(map(_covers_node_updates, webhook.get("rules", ()))):
                yield webhook["name"], service


def live(pods: Iterable[Object]) -> list[Object]:
    return [pod for pod in pods if "deletionTimestamp" not in pod["metadata"] and not has_ended(pod)]


def _is_unschedulable(pod: Object) -> bool:
    return any(found.get("reason") == "Unschedulable" for found in pod.get("status", {}).get("conditions") or ())


class Verdict(Enum):
    EVICT = auto()
    # Until another pod of its group is ready.
    WAIT = auto()
    # It has nowhere to go, so it serves until the shutdown and starts again in place.
    STAY = auto()


def verdict(pod: Object, group: Group, members: Sequence[Object]) -> Verdict:
    others = [other for other in live(members) if other["metadata"]["uid"] != pod["metadata"]["uid"]]
    if not is_ready(pod) or any(map(is_ready, others)):
        return Verdict.EVICT
    expected = not all(map(_is_unschedulable, others)) if others else group.replicas > 1
    return Verdict.WAIT if expected else Verdict.STAY
