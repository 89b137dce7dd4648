"""containerd as a `runtime.Runtime`."""

import logging
import os
from collections.abc import Iterable
from pathlib import Path

from monok8s.host import services
from monok8s.host.process import run
from monok8s.host.waiting import wait
from monok8s.model.flavor import Flavor
from monok8s.model.release import PRELOADED, Image, ReleaseInfo

log = logging.getLogger(__name__)
SERVICE = Flavor.DEBIAN.runtime
SOCKET = Flavor.DEBIAN.cri_socket
# The kubelet's garbage collector must leave these alone: the node cannot pull them again.
_PINNED = "io.cri-containerd.pinned=pinned"


def _ctr(*arguments: str | Path) -> str:
    return run("ctr", "--namespace=k8s.io", *arguments, timeout=900)


def _table(kind: str) -> list[list[str]]:
    return [line.split() for line in _ctr(kind, "list").splitlines()[1:]]


def _digests() -> dict[str, str]:
    return {row[0]: row[2] for row in _table("images")}


def start() -> None:
    services.start(SERVICE)
    wait(lambda: None if _ctr("version") else "containerd", 60, interval=0.1, quiet=True)


def load(release: ReleaseInfo, root: Path) -> None:
    wanted = {image.content_name: image for image in release.images.values()}
    absent = [wanted[name] for name in missing(wanted)]
    for image in absent:
        log.info("loading %s", image.name)
        _ctr("images", "import", root / image.archive)
    if absent:
        # containerd records a layer as unpacked before its files are on the disk.
        os.sync()
    pinned = {row[0] for row in _table("images") if _PINNED in row[-1].split(",")}
    for name in wanted.keys() - pinned:
        _ctr("images", "label", name, _PINNED)


def tag(images: list[Image]) -> None:
    digests = _digests()
    for image in images:
        if image.name not in digests or digests[image.name] != digests.get(image.content_name):
            _ctr("images", "tag", "--force", image.content_name, image.name)


def missing(names: Iterable[str]) -> list[str]:
    present = _ctr("images", "check", "--quiet").split()
    return [name for name in names if name not in present]


def prune(release: ReleaseInfo, also_kept: Iterable[str]) -> None:
    """Drops the images that earlier releases brought. A slot that boots again loads its own anew."""
    digests = _digests()
    in_use = [*(image.content_name for image in release.images.values()), *(row[1] for row in _table("containers"))]
    kept = {digests.get(name) for name in (*in_use, *also_kept)}
    unwanted = {digest for name, digest in digests.items() if name.startswith(PRELOADED)} - kept
    # The content's name goes last, since it is how the others are found.
    names = sorted((name for name in digests if digests[name] in unwanted), key=lambda n: n.startswith(PRELOADED))
    if names:
        log.info("dropping %d images of earlier releases", len(unwanted))
        _ctr("images", "delete", "--sync", *names)


def remove_containers() -> None:
    def delete_all() -> None:
        for task in _ctr("tasks", "list", "--quiet").split():
            _ctr("tasks", "delete", "--force", task)

    # The CRI plugin also deletes a task that has ended, and ctr fails whenever it comes second.
    wait(delete_all, 120, quiet=True)
