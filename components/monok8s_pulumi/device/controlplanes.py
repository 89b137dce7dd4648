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
        status = client.or_installer().status()
    except Failure as failure:
        return failure
    # It cannot say whether it holds the cluster.
    return (
        Failure(f"the data of {client.name} is locked; run `monok8s unlock {client.name}`") if status.locked else status
    )


def statuses(clients: Iterable[NodeClient]) -> dict[str, DeviceStatus | Failure]:
    """Asks all at once. A device may also answer from its installer."""
    with ThreadPoolExecutor(16) as pool:
        return dict(pool.map(lambda client: (client.name, _status(client)), clients))


def holders(keys: StackKeys, hosts: Iterable[Host]) -> list[NodeClient]:
    """Returns those that hold the cluster, or raises if there is none."""
    said = statuses(clients := [NodeClient(keys, host) for host in hosts])
    holding = {name for name, its in said.items() if isinstance(its, DeviceStatus) and its.member and not its.retired}
    if holding:
        return [client for client in clients if client.name in holding]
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
