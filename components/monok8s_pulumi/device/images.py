"""Brings images from the Docker engine, or from another node, to the nodes that lack them."""

import json
import logging
import tarfile
import tempfile
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from pathlib import Path

import zstandard
from msgspec.structs import replace

from monok8s.base.errors import Failure
from monok8s.base.units import MIB
from monok8s.runtime.rules.loaded import Inventory, Keep, LoadedImage, Upload
from monok8s_pulumi.build import docker
from monok8s_pulumi.build.fetch import oci, preload
from monok8s_pulumi.device.client import NodeClient

log = logging.getLogger(__name__)
Inventories = Mapping[NodeClient, Inventory]
_AT_ONCE = 4


def _inventory(node: NodeClient) -> Inventory | Failure:
    try:
        return node.ssh.ask(Inventory, "image", "list")
    except Failure as failure:
        if "invalid choice" in str(failure):
            return Failure(f"{node.name} runs an older release, which cannot load images")
        return failure


def ask(nodes: Sequence[NodeClient]) -> tuple[Inventories, list[Failure]]:
    """What the nodes have, and why the others have not said."""
    with ThreadPoolExecutor(16) as pool:
        answers = dict(zip(nodes, pool.map(_inventory, nodes), strict=True))
    silent = [answer for answer in answers.values() if isinstance(answer, Failure)]
    return {node: answer for node, answer in answers.items() if isinstance(answer, Inventory)}, silent


def engine_id(name: str) -> str:
    """Empty if the engine lacks the image, or the workstation an engine."""
    with suppress(Failure):
        return str((docker.inspect("image", name) or {}).get("Id", ""))
    return ""


def lacking(inventories: Inventories, name: str, *, of_stack: bool) -> list[NodeClient]:
    """The nodes without the engine's image. If the engine has none of that name, whichever a node has is right."""
    wanted = engine_id(name)

    def has(inventory: Inventory) -> bool:
        held = inventory.images.get(name)
        return held is not None and wanted in ("", held.id) and held.of_stack >= of_stack

    return [node for node, inventory in inventories.items() if not has(inventory)]


def _compressed(archive: Path) -> Iterator[bytes]:
    with archive.open("rb") as stream:
        yield from zstandard.ZstdCompressor().read_to_iter(stream)


def _send(saved: Path, image: LoadedImage, node: NodeClient, inventory: Inventory) -> None:
    # Every Docker writes manifest.json, and so does a node.
    (manifest, *_), root = json.loads((saved / "manifest.json").read_bytes()), saved / "for" / node.name
    layers, config = [saved / file for file in manifest["Layers"]], (saved / manifest["Config"]).read_bytes()
    written = oci.write(image.name, config, layers, root, loaded=oci.Loaded(set(inventory.blobs)))
    archive = root / written["archive"]
    upload = Upload(image=replace(image, content_name=written["contentName"]), size=archive.stat().st_size)
    node.ssh.run("ctl", "image", "add", request=upload, then=_compressed(archive))
    archive.unlink()
    total = sum(layer.stat().st_size for layer in layers)
    log.info("%s has %s: sent %.1f of its %.1f MiB", node.name, image.name, min(upload.size, total) / MIB, total / MIB)


def _spread(save: Callable[[Path], LoadedImage], targets: Inventories) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        archive, saved = Path(scratch, "saved.tar"), Path(scratch, "saved")
        image = save(archive)
        with tarfile.open(archive) as tar:
            tar.extractall(saved, filter="data")
        archive.unlink()
        with ThreadPoolExecutor(_AT_ONCE) as pool:
            list(pool.map(partial(_send, saved, image), targets, targets.values()))


def _from_engine(image: LoadedImage, architecture: str, archive: Path) -> LoadedImage:
    preload.save(image.name, architecture, archive, key="cluster.images" if image.of_stack else "image load")
    return replace(image, id=engine_id(image.name))


def _from_node(image: LoadedImage, node: NodeClient, archive: Path) -> LoadedImage:
    archive.write_bytes(node.ssh.run("ctl", "image", "export", request=image.name))
    return image


def load(
    inventories: Inventories, name: str, targets: Collection[NodeClient], *, of_stack: bool, copy: bool = False
) -> None:
    """Takes it from a node that has it if `copy`, or if the engine lacks it. Else the engine has it, or pulls it."""
    for architecture in sorted({inventories[node].architecture for node in targets}):
        alike = {node: has for node, has in inventories.items() if has.architecture == architecture}
        holder = next((node for node, has in alike.items() if name in has.images), None)
        if holder and (copy or not engine_id(name)):
            save = partial(_from_node, replace(alike[holder].images[name], of_stack=of_stack), holder)
        elif copy:
            log.warning("warning: no node has %s for %s; run `monok8s image load %s`", name, architecture, name)
            continue
        else:
            save = partial(_from_engine, LoadedImage(name=name, id="", of_stack=of_stack), architecture)
        _spread(save, {node: has for node, has in alike.items() if node in targets})


def keep(node: NodeClient, order: Keep) -> None:
    node.ssh.run("ctl", "image", "keep", request=order)
