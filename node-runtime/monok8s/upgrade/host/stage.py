"""Brings a release into the idle slot. The node serves all the while, and its own slot is never written."""

import shutil
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import cached_property, partial
from pathlib import Path

import yaml

from monok8s.addons import registry as addons
from monok8s.base import files, http, paths
from monok8s.base.errors import Failure, Unreachable
from monok8s.base.process import run, succeeds
from monok8s.base.units import MIB
from monok8s.boot import disk as disks
from monok8s.boot import loaders
from monok8s.model import names
from monok8s.model.nodes import images_of
from monok8s.model.release import ReleaseInfo
from monok8s.model.slot import Slot
from monok8s.model.versions import ReleaseId
from monok8s.release import signatures
from monok8s.release.rules import patches
from monok8s.release.rules.manifest import Manifest
from monok8s.runtime import runtimes
from monok8s.system import pause
from monok8s.system.machine import Machine
from monok8s.upgrade.host import assembly, checkpoint, journal
from monok8s.upgrade.host.pacing import Pace
from monok8s.upgrade.host.slotwriter import SlotWriter
from monok8s.upgrade.rules.journal import HopRequest, Journal, Stage

_TELL_EVERY = 20


class _Staging:
    def __init__(self, machine: Machine, request: HopRequest, *, resumed: bool) -> None:
        self.machine, self.request, self.slot = machine, request, machine.slot.other
        # The slot may already hold some of this release.
        self.resumed = resumed

    def url(self, file: str) -> str:
        return f"{self.request.bundle_url.rstrip('/')}/{file}"

    @cached_property
    def manifest(self) -> Manifest:
        signed, signature = (http.fetch(self.url(file)) for file in (names.MANIFEST, names.SIGNATURE))
        return signatures.verified(signed, signature, paths.RELEASE_KEY.read_text().strip())


@contextmanager
def _mounted(slot: Slot) -> Iterator[Path]:
    folder = paths.RUN / "staged"
    folder.mkdir(exist_ok=True)
    run("mount", "-t", "erofs", "-o", "ro", paths.DISK.with_name(f"rootfs{slot}"), folder)
    try:
        yield folder
    finally:
        run("umount", folder)


def _verify(hop: _Staging) -> None:
    hop.manifest.require(hop.request.release, hop.machine.release.board)
    if (own := hop.machine.release.flavor) is not hop.manifest.flavor:
        raise Failure(own.change_refused(hop.machine.config.name, hop.manifest.flavor))
    hop.manifest.placed(hop.slot)


def _static_pod_images() -> list[str]:
    """After a rollback, etcd's may be of a later release than the running one."""
    pods = (file for name in ("etcd.yaml", "kube-*.yaml") for file in paths.MANIFESTS.glob(name))
    return [image for file in pods for image in images_of(yaml.safe_load(file.read_bytes()))]


def _make_room(hop: _Staging) -> None:
    if paths.HOP.exists():
        shutil.rmtree(paths.HOP)
    running = hop.machine.release
    runtimes.of(running).prune(running, [*hop.request.keep_images, *_static_pod_images()])
    # The images are most of a root, and lie both packed and unpacked.
    checkpoint.require_room(besides=hop.manifest.root.size)
    paths.HOP.mkdir(mode=0o700)


def _told(doing: str, chunks: Iterable[bytes], size: int) -> Iterator[bytes]:
    """On a slow link, this is how a watcher tells a download from a stall."""
    done, due = 0, time.monotonic() + _TELL_EVERY
    for chunk in chunks:
        yield chunk
        done += len(chunk)
        if time.monotonic() > due:
            journal.update(detail=f"{doing}, {done / MIB:.1f} of {size / MIB:.0f} MiB fetched")
            due = time.monotonic() + _TELL_EVERY


def _write_slot(hop: _Staging) -> None:
    # A stage that was killed may have left the slot mounted.
    succeeds("umount", paths.RUN / "staged")
    pace = Pace(hop.request.flash_profile)
    loader = loaders.of(hop.machine.release.board)
    # Nothing may start the slot while it is half written. A node that runs on its fallback commits it here.
    loader.disable(hop.slot)
    with disks.opened(paths.DISK) as disk:
        own = dict(hop.manifest.placed(hop.machine.slot))
        for image, partition in hop.manifest.placed(hop.slot):
            writer = SlotWriter(disk, partition, pace)
            if not (hop.resumed and writer.holds(image)):
                journal.update(detail=(doing := f"writing {partition.name}"))
                patch = hop.url(patches.file_name(ReleaseId.parse(hop.machine.release.id)))
                patch = patch if image is hop.manifest.root else ""
                running = SlotWriter(disk, own[image], pace)
                assembly.write(image, hop.url(image.file), patch, running, writer, partial(_told, doing))
    loader.enable(hop.slot)


def _load_images(hop: _Staging) -> None:
    journal.update(detail="loading the container images")
    with _mounted(hop.slot) as root:
        release = files.load(root / paths.RELEASE.relative_to("/"), ReleaseInfo)
        if not release:
            raise Failure(f"the root of {hop.request.release} has no {paths.RELEASE}")
        addons.images(hop.machine.config, release)
        runtimes.of(hop.machine.release).load(release, root)


STEPS: dict[str, Callable[[_Staging], None]] = {
    "verify": _verify,
    "make-room": _make_room,
    "write-slot": _write_slot,
    "load-images": _load_images,
}


def stage(machine: Machine, request: HopRequest) -> None:
    with files.locked(paths.HOP_LOCK):
        if earlier := journal.read():
            if earlier.is_open:
                raise Unreachable(f"the hop to {earlier.release} has not ended")
            if earlier.attempt == request.attempt and earlier.stage is not Stage.STAGING:
                return
        slot = machine.slot.other
        resumed = earlier is not None and (earlier.release, earlier.slot) == (request.release, slot)
        begun = Journal(
            stage=Stage.STAGING,
            attempt=request.attempt,
            release=request.release,
            slot=slot,
            from_release=machine.release.id,
        )
        files.save(paths.JOURNAL, begun)
        hop = _Staging(machine, request, resumed=resumed)
        with journal.failing_the_hop():
            for name, step in STEPS.items():
                pause.before(name)
                step(hop)
        journal.update(stage=Stage.STAGED, detail="")
