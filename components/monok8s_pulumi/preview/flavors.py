"""Refuses a rollout that would change the flavor of running nodes."""

import json
from collections.abc import Iterable
from contextlib import suppress

from monok8s.model.flavor import Flavor
from monok8s.model.nodes import Node
from monok8s_pulumi.config import ConfigError, Mistake

KEY = "image.flavor"


def _of(node: Node) -> Flavor | None:
    """A release's inputs name only the keys that are not at their default."""
    with suppress(ValueError):
        if (inputs := json.loads(node.inputs)) and isinstance(inputs, dict):
            return Flavor.ALPINE if KEY in inputs else Flavor.DEBIAN
    return None


def require_same(moving: Iterable[Node], wanted: Flavor) -> None:
    if others := {node.name: own for node in moving if (own := _of(node)) and own is not wanted}:
        own = next(iter(others.values()))
        cause = f"is {wanted}, but an upgrade cannot change the container runtime of {', '.join(sorted(others))}"
        fix = f"set it back to {own}; or raise each device's `generation` to flash it anew, which erases the cluster"
        raise ConfigError([Mistake(KEY, cause, fix)])
