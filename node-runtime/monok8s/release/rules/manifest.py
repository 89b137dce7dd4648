"""A release bundle's manifest, and the catalog that lists bundles."""

import hashlib
from typing import Annotated

import msgspec

from monok8s.base import documents, schema
from monok8s.base.documents import Document, Record
from monok8s.base.errors import Failure
from monok8s.boot.rules import layout
from monok8s.model.board import Board
from monok8s.model.flavor import Flavor
from monok8s.model.slot import Slot
from monok8s.model.versions import ReleaseId, Version
from monok8s.release.rules import chunks

KERNEL = "kernel"
_FileName = Annotated[str, msgspec.Meta(pattern=r"\A[a-z0-9][a-z0-9.-]*\Z")]
_Size = Annotated[int, msgspec.Meta(gt=0)]
# The workstation looks for these words in the answers of nodes, also of earlier releases.
WRONG_CHECKSUM = "it does not have the checksum of its manifest"


class Attachment(Record, frozen=True, kw_only=True):
    """A file of the bundle, which the manifest's signature covers through its checksum."""

    file: _FileName
    file_size: _Size
    file_sha256: str

    def checked(self, content: bytes) -> bytes:
        if hashlib.sha256(content).hexdigest() != self.file_sha256:
            raise self.mismatch()
        return content

    def mismatch(self) -> Failure:
        return Failure(f"{self.file} is cut off or changed: {WRONG_CHECKSUM}")


class IndexLocation(Record, frozen=True, kw_only=True):
    """Where an image's file holds the table of its chunks."""

    offset: _Size
    size: _Size
    sha256: str

    @property
    def span(self) -> chunks.Span:
        return chunks.Span(self.offset, self.offset + self.size)

    def read(self, table: bytes) -> chunks.Index:
        if hashlib.sha256(table).hexdigest() != self.sha256:
            raise Failure("its index does not have the checksum of its manifest")
        return chunks.Index(table)


class SlotImage(Attachment, frozen=True, kw_only=True, omit_defaults=True):
    """A zstd file. `size` and `sha256` are those of what it unpacks to."""

    size: _Size
    sha256: str
    # The bundles of earlier releases have none.
    index: IndexLocation | None = None


class SecureBoot(Record, frozen=True, kw_only=True):
    """Both maps are by the program's path on the boot partition, or by KERNEL."""

    digests: dict[str, bytes]
    # A stack that has a key for Secure Boot adds these two.
    signatures: dict[str, bytes] = {}
    certificate: bytes = b""


class Manifest(Document, frozen=True, kw_only=True):
    id: str
    board: _FileName
    architecture: str
    # The board's `machine`, if it has one.
    machine: str | None = None
    kernel: SlotImage
    root: SlotImage
    # The boot partition's files as a tar archive. Only a flash writes them, and the lab has none.
    boot: SlotImage | None = None
    flavor: Flavor = Flavor.DEBIAN
    # No device needs it, and older release repositories drop it, so a copy of a bundle may lack the file.
    sbom: Attachment | None = None
    secure_boot: SecureBoot | msgspec.UnsetType = msgspec.UNSET

    @property
    def kernel_signature(self) -> bytes:
        return self.secure_boot.signatures.get(KERNEL, b"") if self.secure_boot else b""

    @property
    def files(self) -> list[SlotImage]:
        """The images, in the order in which they are sent."""
        return [self.kernel, self.root, *filter(None, [self.boot])]

    def placed(self, slot: Slot) -> list[tuple[SlotImage, layout.Partition]]:
        """Each of a slot's images with its partition."""
        pairs = [(self.kernel, layout.fixed(f"kernel{slot}")), (self.root, layout.fixed(f"rootfs{slot}"))]
        for image, partition in pairs:
            if image.size > partition.size:
                raise Failure(
                    f"{image.file} of {self.id} needs {image.size} bytes and {partition.name} holds {partition.size}; "
                    "put less into the image"
                )
        return pairs

    def require(self, release: str, board: Board) -> None:
        found, wanted = (self.id, self.board, self.architecture), (release, board.name, board.architecture)
        if found != wanted:
            raise Failure(f"the bundle is {' '.join(found)}, not {' '.join(wanted)}; correct the catalog")

    def require_hardware(self, own: Board) -> None:
        """Fails unless this hardware can boot the bundle. A flash may change a device's board, but not its machine."""
        same = self.board == own.name or (self.machine or self.board) == (own.machine or own.name)
        if not same or self.architecture != own.architecture:
            raise Failure(
                f"refusing to flash: the bundle is for the board {self.board} ({self.architecture}), and this "
                f"installer is for {own.name} ({own.architecture}). Nothing was written. Correct the device's `board`, "
                f"or start it from a medium that was made for {self.board}"
            )


class CatalogEntry(Record, frozen=True, kw_only=True):
    id: str
    board: str
    # The bundle's directory, which may be relative to the catalog's own URL.
    url: str


class Catalog(Document, frozen=True, kw_only=True):
    """The releases that a repository offers, oldest first."""

    releases: tuple[CatalogEntry, ...] = ()

    @property
    def ids(self) -> list[ReleaseId]:
        return [ReleaseId.parse(entry.id) for entry in self.releases]

    def resolve(self, desired: str) -> ReleaseId:
        """Finds a release by its id, or the newest build of a bare version."""
        wanted = ReleaseId.parse(desired) if "+" in desired else Version.parse(desired)
        for release in reversed(self.ids):
            if wanted in (release, release.version):
                return release
        listed = ", ".join(sorted({entry.id for entry in self.releases})) or "nothing"
        raise Failure(f"the catalog has no {desired}; it lists {listed}")

    def entry(self, release: ReleaseId, board: str) -> CatalogEntry:
        for entry in self.releases:
            if (ReleaseId.parse(entry.id), entry.board) == (release, board):
                return entry
        raise Failure(f"the catalog has no {release} for the board {board}; add that bundle to it")

    def bundle_url(self, release: ReleaseId, board: str) -> str:
        if not (url := self.entry(release, board).url).startswith(("http://", "https://")):
            raise Failure(f"the catalog gives {release} the url {url[:100]!r}; write it whole, from http:// on")
        return url


def parse_catalog(text: bytes) -> Catalog:
    """Reads YAML, and so JSON too."""
    catalog = schema.read(documents.from_yaml(text, "the catalog", typed=False), Catalog, "the catalog", closed=False)
    entries = (msgspec.structs.replace(e, id=e.id.lower(), board=e.board.lower()) for e in catalog.releases)
    return Catalog(releases=tuple(entries))
