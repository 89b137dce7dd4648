"""Asks whichever control plane can answer."""

from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime
from typing import TypeVar

from monok8s.base.errors import Failure, Unreachable
from monok8s.observe.status import DeviceStatus
from monok8s_pulumi.device import credential
from monok8s_pulumi.device.client import NodeClient
from monok8s_pulumi.device.ssh import Host
from monok8s_pulumi.workstation.keys import StackKeys

T = TypeVar("T")
NO_HOLDER = (
    "this stack has a cluster, and none of its control planes holds it any more. List the control plane that does, "
    "run `monok8s restore`, or destroy the stack to start a new cluster"
)


class NoHolder(Failure):
    """Every control plane has answered."""


def _status(client: NodeClient) -> DeviceStatus | Failure:
    try:
        return client.or_installer().status()
    except Failure as failure:
        return failure


def statuses(clients: Iterable[NodeClient]) -> list[DeviceStatus | Failure]:
    with ThreadPoolExecutor(16) as pool:
        return list(pool.map(_status, clients))


def holders(keys: StackKeys, hosts: Iterable[Host]) -> list[NodeClient]:
    """Returns those that hold the cluster, or raises if there is none."""
    clients = [NodeClient(keys, host) for host in hosts]
    said = dict(zip(clients, statuses(clients), strict=True))
    if found := [
        c for c, status in said.items() if isinstance(status, DeviceStatus) and status.member and not status.retired
    ]:
        return found
    if faults := [str(status) for status in said.values() if isinstance(status, Failure)]:
        raise Unreachable("; ".join(faults))
    raise NoHolder(NO_HOLDER)


def ask_any(keys: StackKeys, hosts: Iterable[Host], ask: Callable[[NodeClient], T]) -> T:
    """Any of them may be starting or cut off, so a failure of all is worth another try."""
    faults = []
    for client in holders(keys, hosts):
        try:
            return ask(client)
        except Failure as failure:
            faults.append(str(failure))
    raise Unreachable("; ".join(faults))


def remove_member(keys: StackKeys, hosts: Iterable[Host], gone: Host) -> None:
    others = [host for host in hosts if host.name != gone.name]
    ask_any(keys, others, lambda other: other.remove_etcd_member(gone))


def renewed_kubeconfig(keys: StackKeys, hosts: Iterable[Host], first: str, endpoint: str) -> str:
    return ask_any(keys, hosts, lambda holder: credential.renewed(first, endpoint, holder, datetime.now(UTC)))
