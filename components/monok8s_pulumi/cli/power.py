"""`monok8s reboot` and `monok8s shutdown`."""

import logging
from contextlib import suppress

from monok8s.base.errors import Failure
from monok8s.base.retry import wait
from monok8s.etcd.rules import quorum
from monok8s.kube.api import Api
from monok8s.model.nodes import Node
from monok8s.observe.status import DeviceStatus
from monok8s_pulumi.cli.commands import Arguments, Commands, add
from monok8s_pulumi.device.ssh import Connection
from monok8s_pulumi.operations.stack import Stack
from monok8s_pulumi.steps import removal
from monok8s_pulumi.workstation import kubeconfig

log = logging.getLogger(__name__)
_RETURN_TIME = 900


def _refuse(api: Api, nodes: list[Node], name: str) -> None:
    if moving := [node for node, progress in api.all_progress().items() if progress.in_flight]:
        raise Failure(f"an upgrade is moving {moving[0]}; wait for it")
    if any(node.name == name and node.control_plane for node in nodes):
        quorum.require_spare(removal.health_of_planes(nodes), name)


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
            removal.evict(api, name, returns=returns)
    except (Failure, KeyboardInterrupt):
        if ours:
            api.end_drain(name)
        raise
    return node


def _prepare(stack: Stack, connection: Connection, *, force: bool, returns: bool) -> tuple[DeviceStatus, Api | None]:
    """With the API, if the device has a Node whose return can be awaited."""
    name, status = connection.host.name, connection.status()
    if force or not status.member:
        return status, None
    try:
        api = kubeconfig.connect(stack.kubeconfig)
        return status, api if _drain(api, name, returns=returns) else None
    except Failure as failure:
        raise Failure(f"{name} stays up: {failure}. --force neither checks nor drains") from None


def _boot_id(connection: Connection) -> str:
    return connection.run("cat", "/proc/sys/kernel/random/boot_id").decode().strip()


def _await_return(connection: Connection, api: Api | None, before: str) -> None:
    name = connection.host.name

    def missing() -> str | None:
        boot_id = before
        with suppress(Failure):
            boot_id = _boot_id(connection)
        if boot_id == before:
            return f"{name} is rebooting"
        if not api:
            return None
        status, node = connection.status(), next((node for node in api.nodes() if node.name == name), None)
        if not (status.bootstrapped and node and node.ready and node.boot_id == boot_id):
            return f"{name} is not Ready" + "".join(
                f": {said}" for said in (status.waiting, status.last_failure) if said
            )
        if node.drained_in_boot:
            api.end_drain(name)
        return None

    wait(missing, _RETURN_TIME, interval=1)


def _reboot(stack: Stack, arguments: Arguments) -> None:
    for connection in [stack.connection(name) for name in dict.fromkeys(arguments.names)]:
        api, before = _prepare(stack, connection, force=arguments.force, returns=True)[1], _boot_id(connection)
        connection.run("reboot")
        _await_return(connection, api, before)
        print(f"{connection.host.name} is back")


def _await_silence(connection: Connection) -> None:
    def answers() -> str | None:
        with suppress(Failure):
            return _boot_id(connection) and f"{connection.host.name} is shutting down"
        return None

    wait(answers, _RETURN_TIME, interval=1)


def _in_lab(stack: Stack, name: str) -> bool:
    with suppress(Failure):
        return name in stack.lab.devices()
    return False


def _shutdown(stack: Stack, arguments: Arguments) -> None:
    # Workers first, while there is an API to drain them.
    connections = [stack.connection(name) for name in dict.fromkeys(arguments.names)]
    for connection in sorted(connections, key=lambda c: stack.devices[c.host.name].role == "control-plane"):
        name = connection.host.name
        _prepare(stack, connection, force=arguments.force, returns=False)
        if _in_lab(stack, name):
            stack.lab.stay_off(name)
        connection.run("poweroff")
        _await_silence(connection)
        print(f"{name} is going off, and takes pods again once it has been switched on")


def add_to(top: Commands) -> None:
    for name, text, action in (
        ("reboot", "drain and reboot devices, one after the other", _reboot),
        ("shutdown", "drain devices and switch them off", _shutdown),
    ):
        command = add(top, name, text, action)
        command.add_argument("names", nargs="+", metavar="NAME")
        command.add_argument("--force", action="store_true", help="do not drain, and do not look at etcd's quorum")
