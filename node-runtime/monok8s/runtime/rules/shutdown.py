"""In which order pods stop at a shutdown, and how long each may take.

The kubelet's own graceful shutdown needs systemd, so this follows its settings in its place.
"""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple

from monok8s.base.schema import Fault
from monok8s.runtime.rules.containers import Container

Object = Mapping[str, Any]
DEFAULT_SECONDS = 180
# A node upgrade allows 15 minutes for the reboot by default. The shutdown script allows a little more than this.
MAX_SECONDS = 600
# The priority of system-cluster-critical. system-node-critical is higher.
_CRITICAL = 2_000_000_000
_SYSTEM_NAMESPACES = ("kube-system", "monok8s-system")
_LAST = ("etcd", "kube-apiserver", "kube-controller-manager", "kube-scheduler", "coredns")
_UNITS = {"ns": 1e-9, "us": 1e-6, "ms": 1e-3, "s": 1, "m": 60, "h": 3600}
_TOTAL, _FOR_CRITICAL = "shutdownGracePeriod", "shutdownGracePeriodCriticalPods"
_BY_PRIORITY = "shutdownGracePeriodByPodPriority"


class PodStop(NamedTuple):
    containers: tuple[Container, ...]
    # These stop after the others, one by one.
    sidecars: tuple[Container, ...]
    seconds: float


def _seconds(duration: object) -> float:
    return sum(float(count) * _UNITS[unit] for count, unit in re.findall(r"([0-9.]+)([num]?s|m|h)", str(duration)))


def periods(kubelet: Object) -> dict[int, float]:
    """The seconds of each group of pods, by its lowest priority."""
    if listed := kubelet.get(_BY_PRIORITY):
        return {entry.get("priority", 0): entry.get("shutdownGracePeriodSeconds", 0) for entry in listed}
    total = _seconds(kubelet.get(_TOTAL)) or DEFAULT_SECONDS
    critical = min(_seconds(kubelet.get(_FOR_CRITICAL)) or total / 3, total)
    return {0: total - critical, _CRITICAL: critical}


def faults(kubelet: Object) -> Iterator[Fault]:
    if sum(periods(kubelet).values()) > MAX_SECONDS:
        key = _BY_PRIORITY if kubelet.get(_BY_PRIORITY) else _TOTAL
        yield Fault((key,), "is more than a shutdown waits for", f"allow at most {MAX_SECONDS // 60}m in all")


def _serves_the_others(container: Container) -> bool:
    name = container.name
    return container.namespace == "kube-system" and name in _LAST and container.pod.startswith(f"{name}-")


def plan(
    containers: Iterable[Container], specs: Mapping[tuple[str, str], Object], kubelet: Object
) -> list[list[PodStop]]:
    """Groups that stop one after the other. The control plane and CoreDNS are in none, and serve them all.

    `specs` are the pods', by namespace and name. Without the API there are none, and the namespace has to tell.
    """
    pods = defaultdict(list)
    for container in containers:
        if not _serves_the_others(container):
            pods[container.namespace, container.pod].append(container)
    allowed, groups = periods(kubelet), defaultdict(list)
    scale = MAX_SECONDS / max(sum(allowed.values()), MAX_SECONDS)
    for (namespace, name), members in pods.items():
        spec = specs.get((namespace, name), {})
        priority = spec.get("priority", _CRITICAL if namespace in _SYSTEM_NAMESPACES else 0)
        group = max((lowest for lowest in allowed if lowest <= priority), default=min(allowed))
        late = [each["name"] for each in spec.get("initContainers") or () if each.get("restartPolicy") == "Always"]
        sidecars = tuple(member for sidecar in reversed(late) for member in members if member.name == sidecar)
        main = tuple(member for member in members if member.name not in late)
        groups[group].append(PodStop(main, sidecars, min(members[0].grace, allowed[group] * scale)))
    return [groups[group] for group in sorted(groups)]
