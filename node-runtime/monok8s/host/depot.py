"""The catalog and bundles that a control plane serves to the cluster."""

import shutil
from collections.abc import Callable, Collection, Iterable
from pathlib import Path
from typing import IO

from monok8s.host import files, paths, services, signatures, transfer
from monok8s.model import names
from monok8s.model.documents import Document
from monok8s.model.release import Attachment, Catalog, CatalogEntry, SlotImage
from monok8s.model.versions import ReleaseId


class Upload(Document, frozen=True, kw_only=True):
    """The first line of an upload. The manifest's files follow it, and then the SBOM if the sender has it."""

    manifest: bytes
    signature: bytes


def serve() -> None:
    if (paths.DEPOT / names.CATALOG).exists():
        services.start("depot")


def catalog(depot: Path) -> Catalog:
    return files.load(depot / names.CATALOG, Catalog) or Catalog()


def add(
    depot: Path, upload: Upload, stream: IO[bytes], release_key: str, require_room: Callable[[int], object]
) -> None:
    def content(image: SlotImage) -> Iterable[bytes]:
        return transfer.take(stream, image.file_size)

    store(depot, upload, content, release_key, require_room, lambda sbom: stream.read(sbom.file_size))


def store(
    depot: Path,
    upload: Upload,
    content: Callable[[SlotImage], Iterable[bytes]],
    release_key: str,
    require_room: Callable[[int], object],
    attached: Callable[[Attachment], bytes] = lambda _: b"",
) -> None:
    """The first bundle stored under an id stays, since nodes may already run it. `attached` may give nothing."""
    manifest = signatures.verified(upload.manifest, upload.signature, release_key)
    # A plus in a URL's path is a blank to some servers.
    release = ReleaseId.parse(manifest.id)
    entry = CatalogEntry(
        id=manifest.id, board=manifest.board, url=f"{release.version}-{release.build}-{manifest.board}"
    )
    with files.locked(depot / ".lock"):
        listed = catalog(depot).releases
        if entry in listed:
            return
        bundle = depot / entry.url
        # An upload that was killed leaves a scratch file as large as its image.
        shutil.rmtree(bundle, ignore_errors=True)
        # etcd is on the same partition.
        require_room(sum(image.file_size for image in manifest.files))
        files.write(bundle / names.MANIFEST, upload.manifest)
        files.write(bundle / names.SIGNATURE, upload.signature)
        for image in manifest.files:
            # A damaged bundle, once listed, could never be replaced.
            files.write_chunks(bundle / image.file, transfer.checked(image, content(image)))
        if manifest.sbom and (sbom := attached(manifest.sbom)):
            files.write(bundle / manifest.sbom.file, manifest.sbom.checked(sbom))
        files.save(depot / names.CATALOG, Catalog(releases=(*listed, entry)))


def keep(depot: Path, releases: Collection[str]) -> None:
    with files.locked(depot / ".lock"):
        kept = tuple(entry for entry in catalog(depot).releases if entry.id in releases)
        files.save(depot / names.CATALOG, Catalog(releases=kept))
        for bundle in depot.iterdir():
            if bundle.is_dir() and bundle.name not in {entry.url for entry in kept}:
                shutil.rmtree(bundle)
