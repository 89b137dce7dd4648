"""What a node asks of its container runtime, whichever it is."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Protocol

from monok8s.model.flavor import Flavor
from monok8s.model.release import Image, ReleaseInfo
from monok8s.runtime import containerd, crio
from monok8s.runtime.rules.containers import Container


class Runtime(Protocol):
    SERVICE: str
    SOCKET: str

    def start(self) -> None:
        """Returns once the runtime answers."""

    def load(self, release: ReleaseInfo, root: Path) -> None:
        """Imports and pins the images of the slot at `root`, under names of their content, and so moves no tag."""

    def tag(self, images: list[Image]) -> None:
        """Points each image's own name at it."""

    def missing(self, names: Iterable[str]) -> list[str]:
        """Those of `names`, written in full, that would have to be pulled."""

    def prune(self, release: ReleaseInfo, also_kept: Iterable[str]) -> None:
        """Drops the images that other releases brought, unless a container has them."""

    def containers(self, *, ended: bool = False) -> list[Container]:
        """The pods' containers that run, and with `ended` the others too."""

    def execute(self, container: Container, command: Sequence[str], seconds: float) -> None:
        """Runs a command in the container."""

    def stop(self, container: Container, seconds: float) -> None:
        """Sends it its stop signal, and kills it if it still runs after `seconds`."""

    def remove_containers(self) -> None:
        """Ends every container, without waiting for it."""


def of(release: ReleaseInfo) -> Runtime:
    if release.flavor is Flavor.ALPINE:
        return crio
    return containerd
