"""The interface to the container runtime, and the choice of one for a release."""

import logging
import os
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Protocol

from monok8s.base.process import run
from monok8s.model.flavor import Flavor
from monok8s.model.release import Image, ReleaseInfo
from monok8s.runtime import containerd, crio
from monok8s.runtime.rules.containers import Container

log = logging.getLogger(__name__)
IMPORT_TIME = 900


class Runtime(Protocol):
    SERVICE: str
    SOCKET: str

    def start(self) -> None:
        """Starts the runtime, and waits until it answers."""

    def importing(self, archive: Path, name: str) -> tuple[str, ...]:
        """The command that imports a release's archive under its content name, so that no tag in use moves."""

    def pin(self, names: Iterable[str]) -> None:
        """Keeps these content names from the kubelet's garbage collection."""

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


def load(runtime: Runtime, release: ReleaseInfo, root: Path) -> None:
    """Imports and pins the images of the slot at `root`."""
    wanted = release.by_content
    for name in (lacking := runtime.missing(wanted)):
        log.info("loading %s", wanted[name].name)
        run(*runtime.importing(root / wanted[name].archive, name), timeout=IMPORT_TIME)
    if lacking:
        # A runtime records a layer as unpacked before its files are on the disk.
        os.sync()
    runtime.pin(wanted)
