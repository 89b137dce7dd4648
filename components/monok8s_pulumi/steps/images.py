"""Gives every node the images of `cluster.images`, and a new node those of `monok8s image load` too."""

import logging

from monok8s.base.documents import Document
from monok8s.runtime.rules.loaded import Inventory, Keep
from monok8s_pulumi.device import images
from monok8s_pulumi.device.client import NodeClient
from monok8s_pulumi.steps.requests import Flashed
from monok8s_pulumi.workstation.keys import StackKeys

log = logging.getLogger(__name__)


class ImagesRequest(Document, frozen=True, kw_only=True):
    keys: StackKeys
    devices: tuple[Flashed, ...]
    names: tuple[str, ...] = ()
    # New whenever a node lacks one, since Pulumi runs a step only for a new request.
    stamp: str = "none"

    @property
    def nodes(self) -> list[NodeClient]:
        return [NodeClient(self.keys, device.host) for device in self.devices]


def unlisted(inventory: Inventory, names: tuple[str, ...]) -> tuple[str, ...]:
    return tuple(name for name, image in inventory.images.items() if image.of_stack and name not in names)


def apply(request: ImagesRequest) -> None:
    inventories, silent = images.ask(request.nodes)
    for failure in silent if request.names else ():
        log.warning("warning: %s. A later `pulumi up` gives it cluster.images", failure)
    for name in request.names:
        images.load(inventories, name, images.lacking(inventories, name, of_stack=True), of_stack=True)
    by_hand = {name for has in inventories.values() for name, image in has.images.items() if not image.of_stack}
    for name in sorted(by_hand - set(request.names)):
        new = [node for node, has in inventories.items() if not has.stamp and name not in has.images]
        images.load(inventories, name, new, of_stack=False, copy=True)
    for node, has in inventories.items():
        if (unpinned := unlisted(has, request.names)) or has.stamp != request.stamp:
            images.keep(node, Keep(unpinned=unpinned, stamp=request.stamp))
