"""Selects the nodes of an OSUpgrade, and decides between OSUpgrades that select the same node."""

from collections.abc import Iterable, Sequence
from datetime import datetime
from typing import NamedTuple

from msgspec.structs import replace

from monok8s.model import names
from monok8s.model.conditions import precise_stamp
from monok8s.model.nodes import Node
from monok8s.model.resources import Upgrade, UpgradeSpec


def chosen(spec: UpgradeSpec, nodes: Iterable[Node]) -> set[str]:
    """The selected nodes. An external worker trusts only its stack's releases, so the selector must name it."""
    named = spec.node_selector.match_labels.get(names.STACK_LABEL)
    movable = (node for node in nodes if node.managed and node.release and node.external_stack in ("", named))
    return {node.name for node in movable if spec.node_selector.matches(node.labels)}


def selected_external_stack(spec: UpgradeSpec, nodes: Iterable[Node]) -> str:
    """The stack whose external workers the OSUpgrade is for. Empty if it is for the cluster's own nodes."""
    named = spec.node_selector.match_labels.get(names.STACK_LABEL, "")
    return named if any(node.external_stack == named for node in nodes) else ""


def seen_by(spec: UpgradeSpec, nodes: Sequence[Node]) -> list[Node]:
    """The nodes as this OSUpgrade sees them: another owner's have no release, and count only for version skew."""
    owner = selected_external_stack(spec, nodes)
    return [node if node.external_stack == owner else replace(node, release=None) for node in nodes]


def skipped(spec: UpgradeSpec, nodes: Iterable[Node]) -> set[str]:
    return {node.name for node in nodes if node.name in spec.skip_while_down and not node.ready}


class Claim(NamedTuple):
    upgrade: Upgrade
    started_at: str
    nodes: set[str]
    waits_for: "Claim | None"
    # By node: the later OSUpgrade that has taken it over.
    ceded: dict[str, str]


def _started(upgrade: Upgrade, now: datetime) -> str:
    """When the rollout began. Editing a finished OSUpgrade starts a new one; any other edit keeps the time."""
    renewed = upgrade.status.completed_at and not upgrade.completed
    return precise_stamp(now) if renewed or not upgrade.status.started_at else upgrade.status.started_at


def claims(upgrades: Iterable[Upgrade], nodes: Sequence[Node], now: datetime) -> list[Claim]:
    """Orders the OSUpgrades by start. A later one waits for an earlier one that shares a node, then takes over."""
    found: list[Claim] = []
    for upgrade in sorted(upgrades, key=lambda u: (_started(u, now), u.metadata.creation_timestamp, u.name)):
        own = chosen(upgrade.spec, nodes)
        rivals = [claim for claim in found if claim.nodes & own]
        unfinished = next((claim for claim in rivals if not claim.upgrade.completed), None)
        if not unfinished:
            for claim in rivals:
                claim.ceded.update(dict.fromkeys(claim.nodes & own, upgrade.name))
        found.append(Claim(upgrade, _started(upgrade, now), own, unfinished, {}))
    return found
