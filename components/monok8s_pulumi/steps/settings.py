"""Gives one node its settings. The node tries them, judges them and takes them back by itself."""

import logging
import os
import time

from monok8s.base.documents import Document
from monok8s.base.errors import Failure, Unreachable
from monok8s.base.retry import once_reachable
from monok8s.config.rules.settings import Order, SettingsStatus
from monok8s.observe.status import DeviceStatus
from monok8s_pulumi.device.client import NodeClient
from monok8s_pulumi.device.ssh import Host
from monok8s_pulumi.steps.prepare import PREVIOUS_OUTPUT
from monok8s_pulumi.workstation.keys import StackKeys

log = logging.getLogger(__name__)
NONE = "none"
_SETTLE_TIME = 900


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


def _settled(node: NodeClient) -> DeviceStatus:
    """Once a boot, or a trial that an earlier run left behind, has ended."""
    deadline = time.monotonic() + _SETTLE_TIME
    while True:
        status = once_reachable(node.status)
        if (status.bootstrapped or status.last_failure) and not (status.settings and status.settings.trying):
            return status
        if time.monotonic() > deadline:
            raise Failure(f"{node.name} is still starting after {_SETTLE_TIME} s; see `monok8s status`")
        time.sleep(2)


def _put(node: NodeClient, order: Order) -> None:
    name, status = node.name, _settled(node)
    if not status.settings:
        if order.settings.digest:
            raise Failure(
                f"{name} runs {status.release}, which knows no settings; run `pulumi up` again once the rollout has "
                "reached it"
            )
        return
    try:
        node.ssh.run("ctl", "settings", "put", request=order, relay=True)
    except Unreachable:
        # Not tried again, since the settings may be what has cut the node off.
        log.info("%s has gone away during the trial", name)
        after = _settled(node).settings or SettingsStatus()
        if after.digest != order.settings.digest:
            cause = after.history.taken_back or "the connection was lost"
            raise Failure(f"{name}: the settings were taken back, since {cause}; run `pulumi up` again") from None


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
