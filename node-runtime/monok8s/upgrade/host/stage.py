"""Stages a release: writes it to the idle slot while the node keeps serving. The running slot is never written."""

import shutil
import time
from collections.abc import Callable, Iterable, Iterator
from functools import cached_property, partial
from itertools import dropwhile

import yaml

from monok8s.base import files, http, paths
from monok8s.base.errors import Failure, Unreachable
from monok8s.base.units import MIB
from monok8s.boot import disk as disks
from monok8s.boot import loaders
from monok8s.boot.rules.layout import Partition
from monok8s.model import names
from monok8s.model.nodes import images_of
from monok8s.model.versions import ReleaseId
from monok8s.release import signatures
from monok8s.release.rules import patches
from monok8s.release.rules.manifest import Manifest, SlotImage
from monok8s.runtime import runtimes
from monok8s.system import pause
from monok8s.system.machine import Machine
from monok8s.upgrade.host import assembly, checkpoint, download, journal, staged
from monok8s.upgrade.host.pacing import Pace
from monok8s.upgrade.host.slot_writer import SlotWriter
from monok8s.upgrade.rules.journal import Journal, Stage, UpgradeRequest

_REPORT_EVERY, _SHORTEST_PAUSE = 20, 2
# Is given the commands that import the images. It may replace this process, if `staged.finish` is called after them.
Importer = Callable[[list[tuple[str, ...]]], object]


class _Staging:
    def __init__(self, machine: Machine, request: UpgradeRequest, importer: Importer) -> None:
        self.machine, self.request, self.slot = machine, request, machine.slot.other
        self.pace, self.importer = Pace(request.flash_profile), importer

    def url(self, file: str) -> str:
        return f"{self.request.bundle_url.rstrip('/')}/{file}"

    @cached_property
    def manifest(self) -> Manifest:
        signed, signature = (http.fetch(self.url(file)) for file in (names.MANIFEST, names.SIGNATURE))
        return signatures.verified(signed, signature, paths.RELEASE_KEY.read_text().strip())

    @cached_property
    def unwritten(self) -> list[tuple[SlotImage, Partition]]:
        """What the slot lacks. Every root has a kernel image of its own, so another release's root is not even read."""
        with disks.opened(paths.DISK) as disk:
            placed = self.manifest.placed(self.slot)
            return list(dropwhile(lambda pair: SlotWriter(disk, pair[1], self.pace).holds(pair[0]), placed))

    @cached_property
    def is_all_there(self) -> bool:
        """Whether the node has the release and its container images, as when it goes back to the one before."""
        if self.unwritten:
            return False
        with staged.mounted(self.slot) as (_, release):
            return not runtimes.of(self.machine.release).missing(release.by_content)


def _verify(staging: _Staging) -> None:
    staging.manifest.require(staging.request.release, staging.machine.release.board)
    if (own := staging.machine.release.flavor) is not staging.manifest.flavor:
        raise Failure(own.change_refused(staging.machine.config.name, staging.manifest.flavor))
    staging.manifest.placed(staging.slot)


def _static_pod_images() -> list[str]:
    """The images that the static pods use. After a rollback, etcd's may be of a later release."""
    pods = (file for name in ("etcd.yaml", "kube-*.yaml") for file in paths.MANIFESTS.glob(name))
    return [image for file in pods for image in images_of(yaml.safe_load(file.read_bytes()))]


def _make_room(staging: _Staging) -> None:
    staged.unmount()
    if paths.UPGRADE_DIRECTORY.exists():
        shutil.rmtree(paths.UPGRADE_DIRECTORY)
    download.discard(but=[image for image, _ in staging.unwritten])
    if staging.is_all_there:
        checkpoint.require_room()
    else:
        running = staging.machine.release
        runtimes.of(running).prune(running, [*staging.request.keep_images, *_static_pod_images()])
        # The images are most of a root, and lie both packed and unpacked.
        checkpoint.require_room(besides=staging.manifest.root.size)
    paths.UPGRADE_DIRECTORY.mkdir(mode=0o700)


def _with_progress(doing: str, chunks: Iterable[bytes], size: int, verb: str) -> Iterator[bytes]:
    """Records the progress in the journal at each tenth, and for a slow download more often, or it looks like a stall.

    Work on the disk reports round shares alone: the controller takes any new message for progress, and a node that
    fails and starts again for ever must run out of them.
    """
    done, tenths, last = 0, 0, time.monotonic()
    for chunk in chunks:
        yield chunk
        done += len(chunk)
        is_slow = verb == "fetched" and time.monotonic() > last + _REPORT_EVERY
        if size and (is_slow or (10 * done // size > tenths and time.monotonic() > last + _SHORTEST_PAUSE)):
            tenths, last = 10 * done // size, time.monotonic()
            shown = done if is_slow else size * tenths / 10
            journal.update(detail=f"{shown / size:.0%}, {shown / MIB:.1f} of {size / MIB:.0f} MiB {verb}, {doing}")


def _write_slot(staging: _Staging) -> None:
    loader = loaders.of(staging.machine.release.board)
    # Nothing may start the slot while it is half written. A node that runs on its fallback commits it here.
    loader.disable(staging.slot)
    with disks.opened(paths.DISK) as disk:
        own = dict(staging.manifest.placed(staging.machine.slot))
        for image, partition in staging.unwritten:
            journal.update(detail=(doing := f"writing {partition.name}"))
            patch = staging.url(patches.file_name(ReleaseId.parse(staging.machine.release.id)))
            patch = patch if image is staging.manifest.root else ""
            running, writer = (SlotWriter(disk, one, staging.pace) for one in (own[image], partition))
            assembly.write(image, staging.url(image.file), patch, running, writer, partial(_with_progress, doing))
    # A later try may have got by without what an earlier one began to fetch.
    download.discard()
    loader.enable(staging.slot, staging.manifest.kernel_signature)


def _load_images(staging: _Staging) -> None:
    # Only now, since the earlier steps share the node's memory with the runtime's client.
    from monok8s.addons import registry as addons

    with staged.mounted(staging.slot) as (root, release):
        addons.images(staging.machine.config, release)
        if network := addons.pod_network(staging.machine.config.cni_plugin):
            network.require_upgradable(staging.machine.release.contents, release.contents)
        journal.update(detail=staged.LOADING)
        runtime, held = runtimes.of(staging.machine.release), staging.machine.release.by_content
        # The runtime is not asked, since this process is at its largest now. A second import only takes time.
        new = [image for name, image in release.by_content.items() if name not in held]
        if new and not staging.is_all_there:
            staging.importer([runtime.importing(root / image.archive, image.content_name) for image in new])
        runtimes.load(runtime, release, root)


STEPS: dict[str, Callable[[_Staging], None]] = {
    "verify": _verify,
    "make-room": _make_room,
    "write-slot": _write_slot,
    "load-images": _load_images,
}


def stage(machine: Machine, request: UpgradeRequest, importer: Importer = lambda _: None) -> None:
    with files.locked(paths.UPGRADE_LOCK):
        if earlier := journal.read():
            if earlier.is_open:
                raise Unreachable(f"the upgrade to {earlier.release} has not ended")
            if earlier.attempt == request.attempt and earlier.stage is not Stage.STAGING:
                return
        begun = Journal(
            stage=Stage.STAGING,
            attempt=request.attempt,
            release=request.release,
            slot=machine.slot.other,
            from_release=machine.release.id,
        )
        files.save(paths.JOURNAL, begun)
        staging = _Staging(machine, request, importer)
        with journal.recording_failure():
            for name, step in STEPS.items():
                pause.before(name)
                step(staging)
        journal.update(stage=Stage.STAGED, detail="")
