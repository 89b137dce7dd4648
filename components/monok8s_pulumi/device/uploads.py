"""Sends a node's release repository what it lacks."""

import logging
from collections.abc import Iterator
from pathlib import Path

from monok8s.base.errors import Failure
from monok8s.base.units import MIB
from monok8s.model.versions import ReleaseId
from monok8s.release import repository
from monok8s.release.rules import patches
from monok8s.release.rules.chunks import Span
from monok8s.release.rules.manifest import WRONG_CHECKSUM, Attachment, Catalog
from monok8s_pulumi.build import archive, patching
from monok8s_pulumi.build.bundles import Bundle
from monok8s_pulumi.device.client import NodeClient
from monok8s_pulumi.workstation import cache

log = logging.getLogger(__name__)


def _lacking(bundle: Bundle, lacks: dict[str, list[Span]]) -> Iterator[bytes]:
    for image in bundle.manifest.files:
        for span in lacks[image.file]:
            yield from repository.read(bundle.folder / image.file, span)
    if bundle.manifest.sbom:
        yield bundle.attached(bundle.manifest.sbom)


def _send(bundle: Bundle, client: NodeClient, tables: dict[str, bytes]) -> None:
    offer = repository.Upload(manifest=bundle.signed, signature=bundle.signature, indexes=tables)
    lacks = client.ssh.ask(dict[str, list[Span]], "depot", "lacks", request=offer)
    size = sum(span.size for spans in lacks.values() for span in spans)
    log.info("%s: its release repository lacks %.1f MiB of %s", client.name, size / MIB, bundle.manifest.id)
    client.ssh.ask(Catalog, "depot", "add", request=offer, then=_lacking(bundle, lacks))


def send_bundle(bundle: Bundle, client: NodeClient) -> None:
    try:
        _send(bundle, client, {i.file: repository.table_of(bundle.folder, i) for i in bundle.manifest.files if i.index})
    except Failure as failure:
        # Another version or setting of zstd packs a few chunks into the same number of other bytes.
        if WRONG_CHECKSUM not in str(failure):
            raise
        log.info("%s: its stored chunks were compressed in another way, so it gets the whole bundle", client.name)
        _send(bundle, client, {})


def send_patch(old: Bundle, new: Bundle, client: NodeClient) -> None:
    """The patch is kept in the cache, beside the bundle that it makes."""
    name = patches.file_name(ReleaseId.parse(old.manifest.id))
    if f"{repository.entry_of(new.manifest).url}/{name}" in client.ssh.ask(list[str], "depot", "patches"):
        return

    def make(directory: Path) -> None:
        log.info("making the patch from %s to %s, which takes minutes", old.manifest.id, new.manifest.id)
        patching.write(old.folder, old.manifest.root, new.folder, new.manifest.root, directory / name)

    file = cache.made(new.folder.with_name(f"{new.folder.name}.{name}"), make) / name
    described = archive.describe(file)
    upload = repository.PatchUpload(
        release=repository.entry_of(new.manifest),
        patch=Attachment(file=name, file_size=described.size, file_sha256=described.sha256),
    )
    log.info("%s: adding a patch of %.1f MiB to its release repository", client.name, described.size / MIB)
    client.ssh.ask(Catalog, "depot", "add-patch", request=upload, then=repository.read(file, Span(0, described.size)))
