"""The record of the images that were loaded into a node from a workstation, outside any release."""

from monok8s.base.documents import Document, Record


class LoadedImage(Record, frozen=True, kw_only=True):
    name: str
    # The name under which it is pinned.
    content_name: str = ""
    # What the Docker engine that it came from called it.
    id: str
    # Whether it is of `cluster.images`, and so goes when it leaves that list.
    of_stack: bool = False


class LoadedImages(Document, frozen=True, kw_only=True):
    images: dict[str, LoadedImage] = {}
    # That of the stack's last run. Empty on a node that none has reached.
    stamp: str = ""


class Inventory(LoadedImages, frozen=True, kw_only=True):
    """What a node says: its record, less any image that its runtime has lost."""

    architecture: str
    # The digests of the layers that need not be sent.
    blobs: tuple[str, ...] = ()


class Upload(Document, frozen=True, kw_only=True):
    """An OCI archive follows, compressed with zstd."""

    image: LoadedImage
    size: int


class Keep(Document, frozen=True, kw_only=True):
    unpinned: tuple[str, ...] = ()
    stamp: str = ""
