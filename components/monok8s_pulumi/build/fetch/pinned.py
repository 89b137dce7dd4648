"""Fetches the images that add-ons put into `image.preload`, by digest and for one architecture."""

import io
import json
import logging
import tarfile
from pathlib import Path

from monok8s.addons.addon import Addon
from monok8s.base.errors import Failure
from monok8s_pulumi.build.fetch.registry import RemoteImage

log = logging.getLogger(__name__)


def save(addon: Addon, name: str, architecture: str, mirror: str, archive: Path) -> None:
    """Writes what `docker save` would, without the engine, whose tags hold one architecture each."""
    log.info("fetching %s", name)
    remote = RemoteImage(name, architecture, mirror)
    try:
        image = remote.pull(remote.within(addon.pins[name]))
    except Failure as failure:
        raise Failure(f"{addon.name} needs {name}, which cannot be fetched: {failure}") from None
    layers = [f"{index}.layer" for index in range(len(image.layers))]
    documents = {"config": image.config, "manifest.json": json.dumps([{"Config": "config", "Layers": layers}]).encode()}
    with tarfile.open(archive, "w", dereference=True) as tar:
        for path, content in documents.items():
            member = tarfile.TarInfo(path)
            member.size = len(content)
            tar.addfile(member, io.BytesIO(content))
        for path, layer in zip(layers, image.layers, strict=True):
            tar.add(layer, path)
