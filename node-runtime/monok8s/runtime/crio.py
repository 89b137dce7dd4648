"""Implements `runtimes.Runtime` for CRI-O. CRI-O cannot import images, so skopeo writes to their shared store."""

import json
import logging
import math
import os
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path

from monok8s.base import documents
from monok8s.base.process import CommandFailure, run
from monok8s.base.retry import wait
from monok8s.model.flavor import Flavor
from monok8s.model.release import PRELOADED, Image, ReleaseInfo
from monok8s.runtime.rules.containers import Container
from monok8s.system import services

log = logging.getLogger(__name__)
SERVICE = Flavor.ALPINE.runtime
SOCKET = Flavor.ALPINE.cri_socket
_IN_USE = "in use by"


class _Stored(documents.Record, frozen=True, kw_only=True):
    id: str
    repo_tags: tuple[str, ...] = ()
    repo_digests: tuple[str, ...] = ()


class _Listing(documents.Record, frozen=True, kw_only=True):
    images: tuple[_Stored, ...] = ()


def _crictl(*arguments: str, seconds: int = 300) -> str:
    endpoints = (f"--runtime-endpoint={SOCKET}", f"--image-endpoint={SOCKET}")
    return run("crictl", *endpoints, f"--timeout={seconds}s", *arguments, timeout=900)


def _ids() -> dict[str, str]:
    """The id of each image, under each of its names."""
    listing = documents.decode(_crictl("images", "--output=json"), _Listing, "CRI-O's list of images")
    return {name: image.id for image in listing.images for name in (*image.repo_tags, *image.repo_digests)}


def _copying(source: str, name: str) -> tuple[str, ...]:
    # The release's signature covers the archive. The policy is for what is pulled.
    return ("skopeo", "--insecure-policy", "copy", "--quiet", source, f"containers-storage:{name}")


def _copy(source: str, name: str) -> None:
    run(*_copying(source, name), timeout=900)


def start() -> None:
    services.start(SERVICE)
    # After a power cut it first checks every layer in its store.
    wait(lambda: None if _crictl("version", seconds=2) else "CRI-O", 300, interval=0.2, quiet=True)


def importing(archive: Path, name: str) -> tuple[str, ...]:
    return _copying(f"oci-archive:{archive}", name)


def pin(names: Iterable[str]) -> None:
    """`pinned_images` in CRI-O's configuration already pins the content names."""


def tag(images: list[Image]) -> None:
    ids = _ids()
    for image in images:
        if image.name not in ids or ids[image.name] != ids.get(image.content_name):
            _copy(f"containers-storage:{image.content_name}", image.name)


def missing(names: Iterable[str]) -> list[str]:
    present = _ids()
    return [name for name in names if name not in present]


def prune(release: ReleaseInfo, also_kept: Iterable[str]) -> None:
    ids = _ids()
    kept = {ids.get(name) for name in (*release.by_content, *also_kept)}
    unwanted = {found for name, found in ids.items() if name.startswith(PRELOADED) and found not in kept}
    if unwanted:
        log.info("dropping up to %d images of earlier releases", len(unwanted))
    for image in sorted(unwanted):
        try:
            _crictl("rmi", image)
        except CommandFailure as failure:
            # Only the store knows of a pod's pause image: the CRI lists no container for it.
            if _IN_USE not in failure.output:
                raise


def blobs() -> list[str]:
    """None, since the store keeps a layer only unpacked."""
    return []


def add(image: Image) -> None:
    _copy(f"oci-archive:{image.archive}", image.content_name)
    _copy(f"containers-storage:{image.content_name}", image.name)
    os.sync()


def unpin(images: Sequence[Image]) -> None:
    """CRI-O removes only the name that it is given, if the image has another."""
    for name in _ids().keys() & {image.content_name for image in images}:
        try:
            _crictl("rmi", name)
        except CommandFailure as failure:
            if _IN_USE not in failure.output:
                raise


def export(name: str, archive: Path) -> None:
    run("skopeo", "--insecure-policy", "copy", f"containers-storage:{name}", f"docker-archive:{archive}", timeout=900)


def containers(*, ended: bool = False) -> list[Container]:
    found = []
    for identity in _crictl("ps", "--quiet", *["--all"] * ended, seconds=30).split():
        # It may have been removed since it was listed.
        with suppress(CommandFailure):
            details = json.loads(_crictl("inspect", "--output=json", identity, seconds=30))
            status, info = details["status"], details.get("info") or {}
            pid = info.get("pid", 0) if status["state"] == "CONTAINER_RUNNING" else 0
            found.append(Container.of(identity, pid, status, info.get("runtimeSpec") or {}))
    return found


def execute(container: Container, command: Sequence[str], seconds: float) -> None:
    limit = math.ceil(seconds)
    options = ("--sync", f"--timeout={limit}")
    run("crictl", f"--runtime-endpoint={SOCKET}", "exec", *options, container.id, *command, timeout=limit + 2)


def stop(container: Container, seconds: float) -> None:
    limit = math.ceil(seconds)
    _crictl("stop", f"--timeout={limit}", container.id, seconds=limit + 10)


def remove_containers() -> None:
    for container in _crictl("ps", "--quiet").split():
        _crictl("stop", "--timeout=0", container)
    # This frees the pods' namespaces. It fails for a pod whose network's plugin is gone, which must not stop a reset.
    try:
        _crictl("rmp", "--all", "--force", seconds=30)
    except CommandFailure as failure:
        log.warning("warning: not every pod was removed: %s", failure.output)
