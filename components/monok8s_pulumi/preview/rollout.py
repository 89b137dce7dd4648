"""Describes the plan of a rollout for `pulumi preview`."""

import json
from collections.abc import Sequence
from datetime import datetime

from monok8s.addons import registry as addons
from monok8s.cluster.rules import cni
from monok8s.model import minors
from monok8s.model.flavor import Flavor
from monok8s.model.nodes import Node
from monok8s.model.policy import Drain
from monok8s.model.release import Contents
from monok8s.model.resources import UpgradeSpec
from monok8s.upgrade.rules import rollout, selection
from monok8s.upgrade.rules.plan import NodeUpgrade, plan
from monok8s_pulumi.build.debian import pins
from monok8s_pulumi.build.recipe import Recipe
from monok8s_pulumi.config import ConfigError, Mistake
from monok8s_pulumi.preview import kernel_families

_FLAVOR = "image.flavor"


def upgrades_to(target: Recipe, nodes: Sequence[Node], spec: UpgradeSpec) -> list[NodeUpgrade]:
    """The node upgrades that lead to the target, including those of nodes that are down and will catch up."""
    return plan(
        selection.seen_by(spec, nodes), selection.chosen(spec, nodes), target.release, target.for_pinned_versions()
    )


def _built_from(node: Node) -> dict[str, str] | None:
    try:
        inputs = json.loads(node.inputs)
    except ValueError:
        return None
    return inputs if inputs and isinstance(inputs, dict) else None


def _require_same_flavor(moving: Sequence[Node], wanted: Flavor) -> None:
    """Refuses to change the flavor of a running node. A release's inputs name the flavor only if it is Alpine."""
    built = {node.name: inputs for node in moving if (inputs := _built_from(node))}
    running = {name: Flavor.ALPINE if _FLAVOR in inputs else Flavor.DEBIAN for name, inputs in built.items()}
    if others := {name: flavor for name, flavor in running.items() if flavor is not wanted}:
        own = next(iter(others.values()))
        cause = f"is {wanted}, but an upgrade cannot change the container runtime of {', '.join(sorted(others))}"
        fix = f"set it back to {own}; or raise each device's `generation` to flash it anew, which erases the cluster"
        raise ConfigError([Mistake(_FLAVOR, cause, fix)])


def _is_of_3631a2f(inputs: dict[str, str]) -> bool:
    return not any(key.startswith("board ") for key in inputs)


def _require_upgradable_network(nodes: Sequence[Node], target: Recipe) -> None:
    for node in nodes:
        if node.release and (network := addons.pod_network(node.labels.get(cni.LABEL, ""))):
            # 3631a2f gave every minor the images of its oldest.
            like = minors.ALL[0].patch if _is_of_3631a2f(_built_from(node) or {}) else node.release.version
            running = Contents(node.release.version, network.preloaded(like))
            network.require_upgradable(running, Contents(target.release.version, target.image.preload))


def _require_current_controller(nodes: Sequence[Node], spec: UpgradeSpec) -> None:
    """The controller may run on any node, and that of 3631a2f would ignore these keys or stop at them."""
    keys = ["upgrade.drain"] * (spec.drain != Drain())
    for index, check in enumerate(spec.health_checks):
        if check.json_path or not (check.name or check.selector.text):
            keys.append(f"upgrade.healthChecks[{index}]")
    if keys and (old := [node.name for node in nodes if node.is_legacy]):
        cause = f"is not understood by the release that {', '.join(old)} still runs"
        raise ConfigError([Mistake(key, cause, "leave it out until this upgrade has ended") for key in keys])


def _causes(moving: Sequence[Node], target: Recipe) -> list[str]:
    """Names the inputs in which the target differs from what the nodes run."""
    inputs = target.inputs
    causes = {"version" for node in moving if node.release and node.release.version != target.release.version}
    for node in moving:
        # A release that does not say what it was built from came from another monok8s.
        before = _built_from(node) or {**inputs, "monok8s": ""}
        if _is_of_3631a2f(before):
            # 3631a2f counted the built-in boards as part of its own source, and pinned no package.
            before |= {key: digest for key, digest in inputs.items() if key.startswith(("board ", pins.INPUT))}
        causes |= {key for key in {*before, *inputs} if before.get(key) != inputs.get(key)}
    # A version's own pins are in the id, but not among the inputs.
    causes = causes or {"monok8s"}
    return ["monok8s itself" if cause == "monok8s" else cause for cause in sorted(causes, reverse=True)]


def describe(target: Recipe, nodes: Sequence[Node], spec: UpgradeSpec, now: datetime) -> list[str]:
    """The plan's lines, or none if no node is upgraded. Raises a Failure for a plan that would break version skew."""
    if not (upgrades := upgrades_to(target, nodes, spec)):
        return []
    moving = {hop.node for hop in upgrades}
    _require_same_flavor([node for node in nodes if node.name in moving], Flavor(target.image.flavor))
    # Also for a node that is left out: its pod network would have to work beside the new one.
    _require_upgradable_network(nodes, target)
    _require_current_controller(nodes, spec)
    nodes = selection.seen_by(spec, nodes)
    chosen, skipped = selection.chosen(spec, nodes), selection.skipped(spec, nodes)
    planes = [node.name for node in nodes if node.control_plane]
    notes = dict.fromkeys(skipped, "; it is down, and catches up when it returns")
    if len(planes) < 3:
        notes |= dict.fromkeys(planes, "; the API is unavailable meanwhile")
    causes = _causes([node for node in nodes if node.name in moving], target)
    pace = "one at a time" if spec.max_unavailable == 1 else f"up to {spec.max_unavailable} workers at a time"
    lines = [f"The release changes because of: {', '.join(causes)}.", f"Nodes will reboot, {pace}:"]
    lines += [
        f"{n}. {hop.node}: {hop.source} to {hop.to}{notes.get(hop.node, '')}" for n, hop in enumerate(upgrades, 1)
    ]
    lines += kernel_families.changes((n for n in nodes if n.name in moving), lambda name: target.folder(name).board)
    if left_out := [
        node.name for node in nodes if node.name not in chosen and node.release not in (None, target.release)
    ]:
        waiting = " kube-proxy and CoreDNS stay as they are until they have moved."
        lines.append(
            f"Left out: {', '.join(left_out)}.{'' if selection.selected_external_stack(spec, nodes) else waiting}"
        )
    if down := [node.name for node in nodes if node.name in chosen - skipped and not node.ready]:
        lines.append(
            f"Not Ready, and counted against upgrade.maxUnavailable: {', '.join(down)}. "
            "A worker can be left out with upgrade.skipWhileDown."
        )
    if held := rollout.hold(spec, now):
        lines.append(f"For now, {held.message}.")
    return lines
