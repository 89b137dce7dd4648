"""Loads, lists and unpins the images that come from a workstation. The runtime's store has their only copy."""

import shutil
from collections.abc import Iterable
from pathlib import Path
from typing import IO

from msgspec.structs import replace

from monok8s.base import files, paths, streams
from monok8s.base.errors import Failure, Unreachable
from monok8s.model.release import Image, ReleaseInfo
from monok8s.runtime import runtimes
from monok8s.runtime.rules.loaded import Inventory, Keep, LoadedImage, LoadedImages, Upload

_LOCK = paths.RUN / "images.lock"


def _record() -> LoadedImages:
    return files.load(paths.LOADED_IMAGES, LoadedImages) or LoadedImages()


def _scratch() -> Path:
    """An empty directory on the data partition, since /tmp is in memory. The caller holds the lock."""
    directory = paths.IMAGE_TRANSFER
    shutil.rmtree(directory, ignore_errors=True)
    directory.mkdir(mode=0o700)
    return directory


def inventory(release: ReleaseInfo) -> Inventory:
    runtime, record = runtimes.of(release), _record()
    lost = runtime.missing(name for image in record.images.values() for name in (image.name, image.content_name))
    images = {name: image for name, image in record.images.items() if not {name, image.content_name} & set(lost)}
    return Inventory(
        images=images, stamp=record.stamp, architecture=release.board.architecture, blobs=tuple(runtime.blobs())
    )


def _unpin(release: ReleaseInfo, images: Iterable[LoadedImage]) -> None:
    runtimes.of(release).unpin([Image(name=one.name, content_name=one.content_name, archive="") for one in images])


def add(release: ReleaseInfo, upload: Upload, compressed: Iterable[bytes]) -> None:
    image, runtime = upload.image, runtimes.of(release)
    if image.name in (own.name for own in release.images.values()):
        raise Failure(f"{image.name} is in this node's release, and each boot would put that one back; use another tag")
    with files.locked(_LOCK):
        archive = _scratch() / "image.tar"
        try:
            with archive.open("wb") as stream:
                stream.writelines(streams.unpacked(compressed))
            if archive.stat().st_size != upload.size:
                raise Unreachable(f"{image.name} has arrived cut off; load it again")
            runtime.add(Image(name=image.name, content_name=image.content_name, archive=str(archive)))
        finally:
            shutil.rmtree(archive.parent)
        record = _record()
        if (earlier := record.images.get(image.name)) and earlier.content_name != image.content_name:
            _unpin(release, [earlier])
        files.save(paths.LOADED_IMAGES, replace(record, images=record.images | {image.name: image}))


def export(release: ReleaseInfo, name: str, out: IO[bytes]) -> None:
    """Writes the image as `docker save` does."""
    with files.locked(_LOCK):
        archive = _scratch() / "image.tar"
        try:
            runtimes.of(release).export(name, archive)
            with archive.open("rb") as stream:
                shutil.copyfileobj(stream, out)
        finally:
            shutil.rmtree(archive.parent)


def keep(release: ReleaseInfo, order: Keep) -> None:
    """An image that is unpinned stays until the kubelet needs its space, so no pod that uses it is hurt."""
    with files.locked(_LOCK):
        record = _record()
        _unpin(release, (image for name, image in record.images.items() if name in order.unpinned))
        images = {name: image for name, image in record.images.items() if name not in order.unpinned}
        files.save(paths.LOADED_IMAGES, LoadedImages(images=images, stamp=order.stamp or record.stamp))
