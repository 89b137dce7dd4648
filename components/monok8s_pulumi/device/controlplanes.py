"""Asks whichever control plane can answer."""

from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime
from typing import TypeVar

from monok8s.base import paths
from monok8s.base.errors import Failure, Unreachable
from monok8s.etcd.rules.quorum import Member
from monok8s.observe.status import DeviceStatus
from monok8s_pulumi.device import credential
from monok8s_pulumi.device.ssh import Connection, Host
from monok8s_pulumi.workstation.keys import StackKeys

T = TypeVar("T")
NO_HOLDER = (
    "this stack has a cluster, and none of its control planes holds it any more. List the control plane that does, "
    "run `monok8s restore`, or destroy the stack to start a new cluster"
)


class NoHolder(Failure):
    """Every control plane has answered."""


def _status(connection: Connection) -> DeviceStatus | Failure:
    try:
        return connection._replace(or_installer=True).status()
    except Failure as failure:
        return failure


def statuses(connections: Iterable[Connection]) -> list[DeviceStatus | Failure]:
    with ThreadPoolExecutor(16) as pool:
        return list(pool.map(_status, connections))


def holders(keys: StackKeys, hosts: Iterable[Host]) -> list[Connection]:
    """At least one."""
    connections = [Connection(keys, host) for host in hosts]
    said = dict(zip(connections, statuses(connections), strict=True))
    if found := [
        c for c, status in said.items() if isinstance(status, DeviceStatus) and status.member and not status.retired
    ]:
        return found
    if faults := [str(status) for status in said.values() if isinstance(status, Failure)]:
        raise Unreachable("; ".join(faults))
    raise NoHolder(NO_HOLDER)


def ask_any(keys: StackKeys, hosts: Iterable[Host], ask: Callable[[Connection], T]) -> T:
    """Any of them may be starting or cut off, so a failure of all is worth another try."""
    faults = []
    for connection in holders(keys, hosts):
        try:
            return ask(connection)
        except Failure as failure:
            faults.append(str(failure))
    raise Unreachable("; ".join(faults))


def admin_kubeconfig(connection: Connection) -> str:
    return connection.run("cat", str(paths.ADMIN_CONF)).decode()


def etcd_members(connection: Connection) -> list[Member]:
    return connection.ask(list[Member], "etcd", "members")


def remove_member(keys: StackKeys, hosts: Iterable[Host], gone: Host) -> None:
    others = [host for host in hosts if host.name != gone.name]
    ask_any(
        keys, others, lambda other: other.run("ctl", "etcd", "remove", request=(gone.name, gone.address), relay=True)
    )


def renewed_kubeconfig(keys: StackKeys, hosts: Iterable[Host], first: str, endpoint: str) -> str:
    return ask_any(keys, hosts, lambda holder: credential.renewed(first, endpoint, holder, datetime.now(UTC)))
