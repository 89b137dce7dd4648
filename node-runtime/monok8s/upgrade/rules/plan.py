"""Plans a rollout: the order of the nodes, and the releases that each passes through."""

import re
from collections.abc import Collection, Sequence
from typing import NamedTuple

from monok8s.base.errors import Failure
from monok8s.cluster.rules.skew import MAX_KUBELET_LAG
from monok8s.model.nodes import Node
from monok8s.model.versions import ReleaseId

# kubeadm promises one minor. Two is what has been tested.
MAX_WORKER_JUMP = 2


class NodeUpgrade(NamedTuple):
    node: str
    source: ReleaseId
    to: ReleaseId


def _newest(minor: int, available: Sequence[ReleaseId]) -> ReleaseId:
    candidates = [release for release in available if release.version.minor == minor]
    if not candidates:
        raise Failure(f"the upgrade passes through 1.{minor}, and there is no release of 1.{minor}; add one")
    # Of equal versions, the one listed last.
    return max(reversed(candidates), key=lambda release: release.version)


def _refuse_skew_with_other_nodes(nodes: Sequence[Node], target: ReleaseId, *, planes_move: bool) -> None:
    """Raises if a node that this rollout cannot upgrade would fall too far behind, by its kubelet's version."""
    for node in nodes:
        if node.release or not (match := re.match(r"v?\d+\.(\d+)", node.kubelet_version)):
            continue
        lag = target.version.minor - int(match[1])
        if (node.control_plane and lag > 0) or (planes_move and lag > MAX_KUBELET_LAG):
            raise Failure(
                f"{node.name} runs {node.kubelet_version} and this rollout cannot upgrade it, so it would stay too far "
                f"behind {target.version}; upgrade it first"
            )


def plan(
    nodes: Sequence[Node],
    selected: Collection[str],
    target: ReleaseId,
    available: Sequence[ReleaseId],
    etcd_leaders: Collection[str] = (),
) -> list[NodeUpgrade]:
    """Lists the node upgrades: control planes first, one minor at a time. A worker stops only where it must."""
    at = {node.name: node.release for node in sorted(nodes, key=lambda node: node.name) if node.release}
    # The leader goes last, so that etcd elects only once.
    planes = sorted((n.name for n in nodes if n.control_plane and n.release), key=lambda n: (n in etcd_leaders, n))
    workers = [name for name in at if name not in planes]
    goal = target.version.minor
    upgrades: list[NodeUpgrade] = []

    def minor(name: str) -> int:
        return at[name].version.minor

    def move(name: str, release: ReleaseId) -> None:
        if release.version.minor - minor(name) > MAX_WORKER_JUMP:
            move(name, _newest(release.version.minor - MAX_WORKER_JUMP, available))
        if at[name] != release:
            upgrades.append(NodeUpgrade(name, at[name], release))
            at[name] = release

    if all(at[name] == target for name in at if name in selected):
        return []
    for name in [*planes, *workers]:
        if (name in selected or name in planes) and minor(name) > goal:
            raise Failure(
                f"{name} has committed {at[name].version}, and a cluster cannot go back a minor to {target.version}; "
                f"choose a version of 1.{minor(name)} or later"
            )
    for name in planes:
        if name not in selected and minor(name) < goal:
            raise Failure(
                f"the control plane {name} would stay on {at[name].version}, and no node may be ahead of it on "
                f"{target.version}; select it too"
            )

    moving = [name for name in planes if name in selected]
    if any(name in selected and minor(name) < goal for name in at):
        _refuse_skew_with_other_nodes(nodes, target, planes_move=any(minor(name) < goal for name in moving))
    for next_minor in range(min(map(minor, moving), default=goal) + 1, goal + 1):
        for name in workers:
            if next_minor - minor(name) > MAX_KUBELET_LAG:
                if name not in selected:
                    raise Failure(f"{name} would lag more than {MAX_KUBELET_LAG} minors behind; select it too")
                move(name, _newest(min(minor(name) + MAX_WORKER_JUMP, next_minor - 1), available))
        for name in moving:
            if minor(name) < next_minor:
                move(name, target if next_minor == goal else _newest(next_minor, available))
    for name in [*moving, *workers]:
        if name in selected:
            move(name, target)
    return upgrades
