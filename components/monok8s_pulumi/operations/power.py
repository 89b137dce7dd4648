"""Drains devices, and reboots them or switches them off."""

import logging
from collections.abc import Iterable, Iterator
from contextlib import suppress

from monok8s.base.errors import Failure
from monok8s.base.retry import wait
from monok8s.etcd.rules import quorum
from monok8s.kube import drain
from monok8s.kube.api import Api
from monok8s.model.nodes import Node
from monok8s_pulumi.device.client import NodeClient
from monok8s_pulumi.kube import access
from monok8s_pulumi.operations.stack import Stack
from monok8s_pulumi.steps import removal
from monok8s_pulumi.steps.membership import find_node

log = logging.getLogger(__name__)
_RETURN_TIME = 900


def _refuse(api: Api, nodes: list[Node], name: str) -> None:
    if moving := [node for node, progress in api.all_progress().items() if progress.in_flight]:
        raise Failure(f"an upgrade is moving {moving[0]}; wait for it")
    if any(node.name == name and node.control_plane for node in nodes):
        quorum.require_quorum_without(removal.health_of_planes(nodes), name)


def _drain(api: Api, name: str, *, returns: bool) -> Node | None:
    nodes = api.nodes()
    _refuse(api, nodes, name)
    if not (node := next((node for node in nodes if node.name == name), None)):
        return None
    if len(nodes) == 1:
        log.info("%s is the only Node, so it is not drained: its pods are stopped with their grace periods", name)
        return node
    log.info("draining %s", name)
    # A cordon of the operator's own stays.
    if ours := not node.cordoned or bool(node.drained_in_boot):
        api.begin_drain(name, node.boot_id)
    try:
        if node.ready:
            drain.until_empty(api, name, returns=returns)
    except (Failure, KeyboardInterrupt):
        if ours:
            api.end_drain(name)
        raise
    return node


def _prepare(stack: Stack, client: NodeClient, *, force: bool, returns: bool) -> Api | None:
    """Drains it. Returns the API, if the device has a Node whose return can be awaited."""
    if not client.status().member or force:
        return None
    try:
        api = access.connect(stack.kubeconfig)
        return api if _drain(api, client.name, returns=returns) else None
    except Failure as failure:
        raise Failure(f"{client.name} stays up: {failure}. --force neither checks nor drains") from None


def _await_return(client: NodeClient, api: Api | None, before: str) -> None:
    name = client.name

    def missing() -> str | None:
        status = None
        with suppress(Failure):
            status = client.status()
        if not status or status.boot_id == before:
            return f"{name} is rebooting"
        if not api:
            return None
        node = find_node(api, name)
        if not (status.bootstrapped and node and node.ready and node.boot_id == status.boot_id):
            return ": ".join(filter(None, (f"{name} is not Ready", status.waiting, status.last_failure)))
        if node.drained_in_boot:
            api.end_drain(name)
        return None

    wait(missing, _RETURN_TIME, interval=1)


def reboot(stack: Stack, names: Iterable[str], *, force: bool) -> Iterator[str]:
    """Reboots one after the other, and yields each name once that device is back."""
    for client in [stack.client(name) for name in dict.fromkeys(names)]:
        api, before = _prepare(stack, client, force=force, returns=True), client.status().boot_id
        client.reboot()
        _await_return(client, api, before)
        yield client.name


def _await_silence(client: NodeClient) -> None:
    def answers() -> str | None:
        with suppress(Failure):
            return client.status().boot_id and f"{client.name} is shutting down"
        return None

    wait(answers, _RETURN_TIME, interval=1)


def _in_lab(stack: Stack, name: str) -> bool:
    with suppress(Failure):
        return name in stack.lab.devices()
    return False


def shut_down(stack: Stack, names: Iterable[str], *, force: bool) -> Iterator[str]:
    """Switches one off after the other, and yields each name once that device is silent."""
    # Workers first, while there is an API to drain them.
    clients = [stack.client(name) for name in dict.fromkeys(names)]
    for client in sorted(clients, key=lambda c: stack.devices[c.name].role == "control-plane"):
        name = client.name
        _prepare(stack, client, force=force, returns=False)
        if _in_lab(stack, name):
            stack.lab.stay_off(name)
        client.power_off()
        _await_silence(client)
        yield name
