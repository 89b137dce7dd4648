"""Changes how a running device is reached: its SSH keys, its address, its gateway and its port."""

import os

from monok8s.base import documents
from monok8s.base.errors import Failure, Unreachable
from monok8s.base.retry import once_reachable
from monok8s.config.rules.changes import Management, management_of
from monok8s.config.rules.spec import Update
from monok8s.observe.status import DeviceStatus
from monok8s_pulumi.device import nodespec, sshkeys
from monok8s_pulumi.device.client import NodeClient
from monok8s_pulumi.steps.prepare import PREVIOUS_OUTPUT
from monok8s_pulumi.steps.requests import Access, AccessRequest

TOO_OLD = "{} runs an older release, which cannot change its {}; set that back, and upgrade it first"


def _answering(*nodes: NodeClient) -> NodeClient:
    """A run that was cut short may have left it at either address."""
    for node in nodes[:-1]:
        try:
            sshkeys.reach(node)
        except Failure:
            continue
        return node
    sshkeys.reach(nodes[-1])
    return nodes[-1]


def _after_trial(old: NodeClient, new: NodeClient) -> tuple[NodeClient, DeviceStatus]:
    status = (node := _answering(new, old)).status()
    if status.settings and status.settings.trying:
        raise Unreachable(f"{node.name} is trying the change")
    return node, status


def _move(node: NodeClient, old: NodeClient, new: NodeClient, wanted: Management) -> None:
    nodespec.settled(node)
    try:
        nodespec.apply_confirmed(node, Update(management=wanted), new)
    except Unreachable:
        # The connection ends with the address, and the node goes on by itself.
        node, status = once_reachable(lambda: _after_trial(old, new), timeout=600)
        if management_of(node.config()) != wanted:
            raise Failure(nodespec.rolled_back(node.name, status)) from None
        # The power may have gone before the rescue system had been told.
        nodespec.settled(node)
        nodespec.apply(node, Update(management=wanted))


def apply(request: AccessRequest) -> Access:
    has, wanted = request.as_flashed, request.wanted
    if previous := os.environ.get(PREVIOUS_OUTPUT):
        last = documents.decode(previous, Access, "the state")
        has = last if last.install == wanted.install else has
    # With nothing new for it, the device may be off.
    if has == wanted:
        return wanted
    old, new = (NodeClient(request.keys, each.of(request.device).host) for each in (has, wanted))
    node = once_reachable(lambda: _answering(new, old), timeout=60)
    if not sshkeys.reach(node).protocol:
        raise Failure(TOO_OLD.format(node.name, "SSH keys" if has.key != wanted.key else "network"))
    if has.key != wanted.key:
        sshkeys.replace_on(node)
    if has.management != wanted.management:
        _move(node, old, new, wanted.management)
    return wanted
