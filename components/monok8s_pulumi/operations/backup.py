"""Fetches a backup from the control planes."""

import logging
from collections.abc import Callable, Sequence
from pathlib import Path

from monok8s.base import files
from monok8s.base.errors import Failure
from monok8s.etcd.rules.backups import Snapshot
from monok8s.kube import kubeconfig
from monok8s.observe.status import DeviceStatus
from monok8s_pulumi.device import backupfile, controlplanes
from monok8s_pulumi.device.backupfile import Backup
from monok8s_pulumi.device.client import NodeClient
from monok8s_pulumi.operations import etcd, restoreplan
from monok8s_pulumi.operations.restoreplan import Plan
from monok8s_pulumi.operations.stack import Stack
from monok8s_pulumi.steps.requests import MembersRequest

log = logging.getLogger(__name__)
_OTHER_WAYS = (
    "If etcd has lost its quorum, --survivor takes a member's own data. `monok8s backup --list` shows the snapshots "
    "that --from can take"
)


def _holders(stack: Stack) -> list[NodeClient]:
    return controlplanes.holders(stack.keys, etcd.hosts(stack))


def stored(stack: Stack) -> list[tuple[NodeClient, Snapshot]]:
    """Lists the snapshots and the workers' copies, also on nodes that hold no cluster, as in an unfinished restore."""
    planes = {host.name for host in etcd.hosts(stack)}
    said = controlplanes.statuses(clients := [stack.client(name) for name in stack.devices])
    found: list[tuple[NodeClient, Snapshot]] = []
    for node in clients:
        if isinstance(status := said[node.name], DeviceStatus) and status.release:
            own = node.etcd.snapshots() if node.name in planes else filter(None, [status.snapshot_copy])
            found += [(node, each) for each in own]
    faults = {name: str(status) for name, status in said.items() if isinstance(status, Failure)}
    if not found and planes <= faults.keys():
        raise Failure("; ".join(faults.values()))
    for fault in faults.values():
        log.warning("warning: %s", fault)
    return sorted(found, key=lambda pair: pair[1].taken)


def _take_copy(stack: Stack, worker: NodeClient, name: str, file: Path) -> Backup:
    """Anyone can encrypt for the stack, so the copy must prove with the CA's key that a control plane made it."""
    what = f"the copy on {worker.name}"
    backup = backupfile.opened(content := worker.snapshot_copy(name), worker.keys, what)
    for request in stack.requests("members", MembersRequest)[:1]:
        if not backupfile.has_key_of(backup, kubeconfig.parse(request.kubeconfig).authority):
            raise Failure(f"{what} lacks the key of the stack's CA, so it is of another cluster or forged")
    restoreplan.examine(backup)
    files.write_chunks(file, [content], 0o600)
    return backup


def _examined(node: NodeClient, backup: Backup) -> Plan:
    """One that a restore would refuse is no backup."""
    try:
        return restoreplan.examine(backup, node.etcd.facts.held)
    except Failure as failure:
        raise Failure(f"{node.name}: {failure}") from None


def _fetch(
    sources: Sequence[NodeClient], get: Callable[[NodeClient], Backup], *, latest: bool
) -> tuple[NodeClient, Plan]:
    """From the first that gives one, or with `latest` from the one whose revision is highest."""
    faults, best = [], None
    for node in sources:
        try:
            plan = _examined(node, get(node))
        except Failure as failure:
            faults.append(str(failure))
            continue
        if not best or plan.summary.revision > best[1].summary.revision:
            best = (node, plan)
        if not latest:
            break
    if not best:
        raise Failure(f"{'; '.join(faults)}. {_OTHER_WAYS}")
    for fault in faults if latest else ():
        log.warning("warning: %s", fault)
    return best


def write(stack: Stack, file: Path, name: str = "", *, survivor: bool = False) -> tuple[NodeClient, Backup]:
    """Writes the stored snapshot of that name, or a new one. Returns it, with the node that gave it."""
    if file.exists() or file.is_symlink():
        raise Failure(f"{file} exists, and may be an earlier backup; choose another name")
    keepers = [node for node, each in stored(stack) if each.name == name] if name else []
    planes = [node for node in keepers if node.host in etcd.hosts(stack)]
    if keepers and not planes:
        return keepers[0], _take_copy(stack, keepers[0], name, file)
    if survivor:
        node, plan = _fetch(_holders(stack), lambda node: node.etcd.own_data(), latest=True)
    elif sources := planes if name else _holders(stack):
        node, plan = _fetch(sources, lambda node: node.etcd.fetch(name), latest=bool(name))
    else:
        raise Failure(f"no node has the snapshot {name[:100]!r}; see `monok8s backup --list`")
    backupfile.write(file, plan.backup, node.keys, node.authorized_keys())
    for path in plan.extras.too_large:
        log.warning("warning: %s on %s is too large for a backup; keep a copy of it yourself", path, node.name)
    return node, plan.backup
