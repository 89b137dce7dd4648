"""The catalog and bundles that a control plane serves to the cluster."""

import hashlib
import shutil
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import IO

from monok8s.base import documents, files, paths, streams
from monok8s.base.documents import Document
from monok8s.base.errors import Failure
from monok8s.model import names
from monok8s.model.versions import ReleaseId
from monok8s.release import images, signatures
from monok8s.release.rules import chunks
from monok8s.release.rules.chunks import Span
from monok8s.release.rules.manifest import Attachment, Catalog, CatalogEntry, Manifest, SlotImage
from monok8s.system import services


class Upload(Document, frozen=True, kw_only=True):
    """The first line of an upload. What the depot lacks follows it, and then the SBOM if the sender has it."""

    manifest: bytes
    signature: bytes
    # By file. One without an index is sent whole.
    indexes: dict[str, bytes] = {}


class PatchUpload(Document, frozen=True, kw_only=True):
    """The patch follows it."""

    release: CatalogEntry
    patch: Attachment


def serve() -> None:
    if (paths.DEPOT / names.CATALOG).exists():
        services.start("depot")


def catalog(depot: Path) -> Catalog:
    return files.load(depot / names.CATALOG, Catalog) or Catalog()


def entry_of(manifest: Manifest) -> CatalogEntry:
    # A plus in a URL's path is a blank to some servers.
    release = ReleaseId.parse(manifest.id)
    return CatalogEntry(id=manifest.id, board=manifest.board, url=f"{release.version}-{release.build}-{manifest.board}")


def read(file: Path, span: Span) -> Iterator[bytes]:
    with file.open("rb") as stream:
        stream.seek(span.start)
        for start in range(span.start, span.end, streams.CHUNK):
            yield stream.read(min(streams.CHUNK, span.end - start))


def table_of(bundle: Path, image: SlotImage) -> bytes:
    assert image.index
    return b"".join(read(bundle / image.file, image.index.span))


def index_of(bundle: Path, image: SlotImage) -> chunks.Index:
    assert image.index
    return image.index.read(table_of(bundle, image))


def _held_frames(depot: Path) -> dict[tuple[bytes, int], tuple[Path, Span]]:
    """By digest and packed size, since another version of zstd may pack the same chunk in another way."""
    held: dict[tuple[bytes, int], tuple[Path, Span]] = {}
    for bundle in (depot / entry.url for entry in catalog(depot).releases):
        # A damaged bundle is just no source.
        with suppress(Failure, OSError):
            manifest = documents.decode((bundle / names.MANIFEST).read_bytes(), Manifest, bundle.name)
            for image in (image for image in manifest.files if image.index):
                index, file = index_of(bundle, image), bundle / image.file
                held |= {(index.digest(n), index.frame(n).size): (file, index.frame(n)) for n in index.numbers}
    return held


def _origins(depot: Path, upload: Upload, image: SlotImage) -> Iterator[tuple[Path | None, Span]]:
    """The image's file from its start: each part in a file that the depot holds, or else in the sender's."""
    done = 0
    if image.index and image.file in upload.indexes:
        index, held = image.index.read(upload.indexes[image.file]), _held_frames(depot)
        for number in index.numbers:
            frame = index.frame(number)
            yield held.get((index.digest(number), frame.size), (None, frame))
            done = frame.end
    yield None, Span(done, image.file_size)


def lacks(depot: Path, upload: Upload, release_key: str) -> dict[str, list[Span]]:
    return {
        image.file: chunks.joined(span for file, span in _origins(depot, upload, image) if not file)
        for image in signatures.verified(upload.manifest, upload.signature, release_key).files
    }


def add(
    depot: Path, upload: Upload, stream: IO[bytes], release_key: str, require_room: Callable[[int], object]
) -> None:
    def content(image: SlotImage) -> Iterable[bytes]:
        for file, span in _origins(depot, upload, image):
            yield from read(file, span) if file else streams.take(stream, span.size)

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
    entry = entry_of(manifest)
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
            # Nodes must never see a damaged bundle listed.
            files.write_chunks(bundle / image.file, images.checked(image, content(image)))
        if manifest.sbom and (sbom := attached(manifest.sbom)):
            files.write(bundle / manifest.sbom.file, manifest.sbom.checked(sbom))
        files.save(depot / names.CATALOG, Catalog(releases=(*listed, entry)))


def held_patches(depot: Path) -> list[str]:
    return sorted(str(file.relative_to(depot)) for file in depot.glob("*/*.patch"))


def add_patch(depot: Path, upload: PatchUpload, stream: IO[bytes], require_room: Callable[[int], object]) -> None:
    """It goes when its bundle does."""
    patch = upload.patch
    with files.locked(depot / ".lock"):
        if upload.release not in catalog(depot).releases or not patch.file.endswith(".patch"):
            raise Failure(f"{patch.file} is no patch for a bundle of this depot; add {upload.release.id} first")
        require_room(patch.file_size)
        content = images.checked(patch, streams.take(stream, patch.file_size))
        files.write_chunks(depot / upload.release.url / patch.file, content)


def _is_whole(bundle: Path, release_key: str) -> bool:
    try:
        signed, signature = ((bundle / name).read_bytes() for name in (names.MANIFEST, names.SIGNATURE))
        for image in signatures.verified(signed, signature, release_key).files:
            with (bundle / image.file).open("rb") as stream:
                if hashlib.file_digest(stream, "sha256").hexdigest() != image.file_sha256:
                    return False
    except (Failure, OSError):
        return False
    return True


def keep(depot: Path, releases: Collection[str], release_key: str) -> None:
    """Removes every other release, and any damaged bundle, which would otherwise never be sent again."""
    with files.locked(depot / ".lock"):
        wanted = (entry for entry in catalog(depot).releases if entry.id in releases)
        kept = tuple(entry for entry in wanted if _is_whole(depot / entry.url, release_key))
        files.save(depot / names.CATALOG, Catalog(releases=kept))
        for bundle in depot.iterdir():
            if bundle.is_dir() and bundle.name not in {entry.url for entry in kept}:
                shutil.rmtree(bundle)
