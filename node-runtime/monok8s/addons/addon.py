"""The interface of an add-on. Each add-on overrides only the parts that it needs."""

import argparse
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from monok8s.model.nodeconfig import NodeConfig
from monok8s.model.release import Contents, Image, ReleaseInfo
from monok8s.model.versions import Version
from monok8s.system.machine import Machine


class Target(NamedTuple):
    """The validated options of `ctl create` that all add-ons share."""

    namespace: str
    node: str
    image: str
    # The API's host and port, if they are known.
    endpoint: Callable[[], tuple[str, str] | None]


Maker = Callable[[argparse.Namespace, Target], list[dict[str, Any]]]


class Addon:
    name: str
    # Every image that `preloaded` may name, each with the digest that it is fetched by.
    pins: Mapping[str, str] = {}
    # Its repository on GitHub and the pinned tags, for `monok8s outdated`.
    source: tuple[str, tuple[str, ...]] | None = None
    # A step of `ctl init` under the add-on's name, once the node has reached its cluster.
    on_boot: Callable[[Machine], None] | None = None
    # The objects that `ctl create WHAT` prints, by WHAT, and the options that each takes.
    objects: Mapping[str, tuple[Maker, tuple[str, ...]]] = {}
    # Network interfaces with this prefix are removed by a reset.
    link_prefix = ""

    def preloaded(self, kubernetes: Version) -> tuple[str, ...]:
        """The images that a release of that version must preload for it."""
        return ()

    def require_upgradable(self, running: Contents, target: Contents) -> None:
        """Raises if a node that has it as its pod network cannot go straight from one release to the other."""

    def images(self, config: NodeConfig, release: ReleaseInfo) -> list[Image]:
        """The release's images under the local tags that its objects name. Raises if the node needs one it lacks."""
        return []

    def unready(self, config: NodeConfig) -> str | None:
        """For a trial's gate: what is still missing."""
        return None

    def remove(self) -> None:
        """For `ctl reset`: removes what it has left on the node."""

    def add_options(self, create: argparse.ArgumentParser) -> None:
        """Adds its own options to `ctl create`."""

    def add_commands(self, add: Callable[..., argparse.ArgumentParser]) -> None:
        """Adds its own commands to `ctl`, each with `add(name, help, action)`."""
