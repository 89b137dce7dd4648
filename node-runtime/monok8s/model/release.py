"""release.json, in which a root filesystem describes its own release."""

from collections.abc import Collection
from typing import NamedTuple

from monok8s.base.documents import Document, Record
from monok8s.model.board import Board
from monok8s.model.flavor import Flavor
from monok8s.model.versions import ReleaseId, Version

# How the name of an image's content starts.
PRELOADED = "localhost/monok8s/preloaded:"


class Image(Record, frozen=True, kw_only=True):
    name: str
    content_name: str
    archive: str

    @property
    def tag(self) -> str:
        return self.name.rpartition(":")[2]


class Contents(NamedTuple):
    """What a release holds, also one that is not built yet."""

    kubernetes: Version
    image_names: Collection[str]


class ReleaseInfo(Document, frozen=True, kw_only=True):
    id: str
    board: Board
    images: dict[str, Image]
    # A short digest of each thing that went into the id, so that a preview can say which one has changed.
    inputs: dict[str, str] = {}
    flavor: Flavor = Flavor.DEBIAN

    @property
    def version(self) -> Version:
        return ReleaseId.parse(self.id).version

    @property
    def by_content(self) -> dict[str, Image]:
        """Several parts may share one image."""
        return {image.content_name: image for image in self.images.values()}

    @property
    def contents(self) -> Contents:
        return Contents(self.version, [image.name for image in self.images.values()])
