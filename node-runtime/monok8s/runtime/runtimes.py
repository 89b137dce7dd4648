"""The interface to the container runtime, and the choice of one for a release."""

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
        """Starts the runtime, and waits until it answers."""

    def imports(self, release: ReleaseInfo, root: Path) -> list[tuple[str, ...]]:
        """The commands with which `load` would begin, for a caller that runs them itself and then syncs."""

    def load(self, release: ReleaseInfo, root: Path) -> None:
        """Imports and pins the images of the slot at `root`. They are named by content, so no tag in use moves."""

    def tag(self, images: list[Image]) -> None:
        """Tags each loaded image with its real name."""

    def missing(self, names: Iterable[str]) -> list[str]:
        """Those of `names`, written in full, that would have to be pulled."""

    def prune(self, release: ReleaseInfo, also_kept: Iterable[str]) -> None:
        """Deletes the images of other releases, unless a container uses them."""

    def blobs(self) -> list[str]:
        """The digests that an archive for `add` may leave out."""

    def add(self, image: Image) -> None:
        """Imports, tags and pins an image that is in no release."""

    def unpin(self, images: Sequence[Image]) -> None:
        """Leaves images of `add` to the kubelet's garbage collection. Their tags stay."""

    def export(self, name: str, archive: Path) -> None:
        """Writes an image as `docker save` does."""

    def containers(self, *, ended: bool = False) -> list[Container]:
        """The pods' containers that run, and with `ended` the others too."""

    def execute(self, container: Container, command: Sequence[str], seconds: float) -> None:
        """Runs a command in the container."""

    def stop(self, container: Container, seconds: float) -> None:
        """Sends the container its stop signal, and kills it if it still runs after `seconds`."""

    def remove_containers(self) -> None:
        """Ends every container, without waiting for it."""


def of(release: ReleaseInfo) -> Runtime:
    if release.flavor is Flavor.ALPINE:
        return crio
    return containerd
