"""Gives one node its settings. The node tries them, judges them and rolls them back by itself."""

import logging
import os

from monok8s.base.documents import Document
from monok8s.base.errors import Failure, Unreachable
from monok8s.config.rules.settings import Order, SettingsStatus
from monok8s.config.rules.spec import Update
from monok8s_pulumi.device import nodespec
from monok8s_pulumi.device.client import NodeClient
from monok8s_pulumi.device.ssh import Host
from monok8s_pulumi.steps.prepare import PREVIOUS_OUTPUT
from monok8s_pulumi.workstation.keys import StackKeys

log = logging.getLogger(__name__)
NONE = "none"


class SettingsRequest(Document, frozen=True, kw_only=True):
    keys: StackKeys
    host: Host
    order: Order
    # They make the step run again after a flash and after an upgrade, which may lack a program that a setting needs.
    install: str = ""
    release: str = ""


def receipt(name: str, digest: str) -> str:
    """The step's result."""
    return f"{name} {digest or NONE}"


def _put(node: NodeClient, order: Order) -> None:
    has = nodespec.settled(node).settings or SettingsStatus()
    update = Update(settings=order.settings, stamp=order.stamp)
    try:
        if has.given.get("links") != order.settings.public.get("links"):
            nodespec.apply_confirmed(node, update, node)
        else:
            nodespec.apply(node, update)
    except Unreachable:
        # Not tried again, since the settings may be what has cut the node off.
        log.info("%s became unreachable during the trial", node.name)
        after = nodespec.settled(node)
        if (after.settings or SettingsStatus()).digest != order.settings.digest:
            raise Failure(nodespec.rolled_back(node.name, after)) from None


def apply(request: SettingsRequest) -> str:
    name, digest = request.host.name, request.order.settings.digest
    node, result = NodeClient(request.keys, request.host), receipt(name, digest)
    if (os.environ.get(PREVIOUS_OUTPUT, "").strip() or receipt(name, "")) == result:
        # The stack has nothing new for the node, which may therefore be off.
        if not digest:
            return result
        try:
            node.status()
        except Unreachable as fault:
            log.warning("%s. It keeps the settings that it has", fault)
            return result
    _put(node, request.order)
    return result
