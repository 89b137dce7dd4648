"""The release repository: stores the catalog and the release bundles that a control plane serves to the cluster."""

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
    """The first line of an upload. The parts that the repository lacks follow, then the SBOM if the sender has it."""

    manifest: bytes
    signature: bytes
    # Each file's chunk index. A file without one is sent whole.
    indexes: dict[str, bytes] = {}


class PatchUpload(Document, frozen=True, kw_only=True):
    """The first line of a patch's upload. The patch follows it."""

    release: CatalogEntry
    patch: Attachment


def serve() -> None:
    if (paths.REPOSITORY / names.CATALOG).exists():
        services.start("depot")


def catalog(root: Path) -> Catalog:
    return files.load(root / names.CATALOG, Catalog) or Catalog()


def entry_of(manifest: Manifest) -> CatalogEntry:
    # Some servers read a plus in a URL's path as a space.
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


def _stored_frames(root: Path) -> dict[tuple[bytes, int], tuple[Path, Span]]:
    """Locates every stored chunk, by digest and compressed size, since zstd's output differs between versions."""
    stored: dict[tuple[bytes, int], tuple[Path, Span]] = {}
    for bundle in (root / entry.url for entry in catalog(root).releases):
        # A damaged bundle is skipped.
        with suppress(Failure, OSError):
            manifest = documents.decode((bundle / names.MANIFEST).read_bytes(), Manifest, bundle.name)
            for image in (image for image in manifest.files if image.index):
                index, file = index_of(bundle, image), bundle / image.file
                stored |= {(index.digest(n), index.frame(n).size): (file, index.frame(n)) for n in index.numbers}
    return stored


def _origins(root: Path, upload: Upload, image: SlotImage) -> Iterator[tuple[Path | None, Span]]:
    """Where each part of the image comes from, in order: a stored file, or None for the sender."""
    done = 0
    if image.index and image.file in upload.indexes:
        index, stored = image.index.read(upload.indexes[image.file]), _stored_frames(root)
        for number in index.numbers:
            frame = index.frame(number)
            yield stored.get((index.digest(number), frame.size), (None, frame))
            done = frame.end
    yield None, Span(done, image.file_size)


def lacks(root: Path, upload: Upload, release_key: str) -> dict[str, list[Span]]:
    return {
        image.file: chunks.joined(span for file, span in _origins(root, upload, image) if not file)
        for image in signatures.verified(upload.manifest, upload.signature, release_key).files
    }


def add(root: Path, upload: Upload, stream: IO[bytes], release_key: str, require_room: Callable[[int], object]) -> None:
    def content(image: SlotImage) -> Iterable[bytes]:
        for file, span in _origins(root, upload, image):
            yield from read(file, span) if file else streams.take(stream, span.size)

    store(root, upload, content, release_key, require_room, lambda sbom: stream.read(sbom.file_size))


def store(
    root: Path,
    upload: Upload,
    content: Callable[[SlotImage], Iterable[bytes]],
    release_key: str,
    require_room: Callable[[int], object],
    attached: Callable[[Attachment], bytes] = lambda _: b"",
) -> None:
    """Verifies and stores a bundle, unless its id is listed: nodes may already run that one. The SBOM is optional."""
    manifest = signatures.verified(upload.manifest, upload.signature, release_key)
    entry = entry_of(manifest)
    with files.locked(root / ".lock"):
        listed = catalog(root).releases
        if entry in listed:
            return
        bundle = root / entry.url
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
        files.save(root / names.CATALOG, Catalog(releases=(*listed, entry)))


def held_patches(root: Path) -> list[str]:
    return sorted(str(file.relative_to(root)) for file in root.glob("*/*.patch"))


def add_patch(root: Path, upload: PatchUpload, stream: IO[bytes], require_room: Callable[[int], object]) -> None:
    """Stores a patch in its bundle's directory, so that it is deleted with the bundle."""
    patch = upload.patch
    with files.locked(root / ".lock"):
        if upload.release not in catalog(root).releases or not patch.file.endswith(".patch"):
            raise Failure(f"{patch.file} is not a patch for a bundle stored here; add {upload.release.id} first")
        require_room(patch.file_size)
        content = images.checked(patch, streams.take(stream, patch.file_size))
        files.write_chunks(root / upload.release.url / patch.file, content)


def _is_intact(bundle: Path, release_key: str) -> bool:
    try:
        signed, signature = ((bundle / name).read_bytes() for name in (names.MANIFEST, names.SIGNATURE))
        for image in signatures.verified(signed, signature, release_key).files:
            with (bundle / image.file).open("rb") as stream:
                if hashlib.file_digest(stream, "sha256").hexdigest() != image.file_sha256:
                    return False
    except (Failure, OSError):
        return False
    return True


def keep(root: Path, releases: Collection[str], release_key: str) -> None:
    """Removes every other release, and any damaged bundle, which would otherwise never be sent again."""
    with files.locked(root / ".lock"):
        wanted = (entry for entry in catalog(root).releases if entry.id in releases)
        kept = tuple(entry for entry in wanted if _is_intact(root / entry.url, release_key))
        files.save(root / names.CATALOG, Catalog(releases=kept))
        for bundle in root.iterdir():
            if bundle.is_dir() and bundle.name not in {entry.url for entry in kept}:
                shutil.rmtree(bundle)
