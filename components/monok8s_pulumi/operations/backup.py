"""Fetches a backup from the control planes."""

import logging
from collections.abc import Callable, Sequence
from pathlib import Path

from monok8s.base.errors import Failure
from monok8s.etcd.rules.backups import Snapshot
from monok8s.observe.status import DeviceStatus
from monok8s_pulumi.device import backupfile, controlplanes
from monok8s_pulumi.device.backupfile import Backup
from monok8s_pulumi.device.client import NodeClient
from monok8s_pulumi.operations import etcd, restoreplan
from monok8s_pulumi.operations.restoreplan import Plan
from monok8s_pulumi.operations.stack import Stack

log = logging.getLogger(__name__)
_OTHER_WAYS = (
    "If etcd has lost its quorum, --survivor takes a member's own data. `monok8s backup --list` shows the snapshots "
    "that --from can take"
)


def _holders(stack: Stack) -> list[NodeClient]:
    return controlplanes.holders(stack.keys, etcd.hosts(stack))


def stored(stack: Stack) -> list[tuple[NodeClient, Snapshot]]:
    """Lists the snapshots, also on nodes that hold no cluster, as after a restore that was cut short."""
    said = controlplanes.statuses(clients := [NodeClient(stack.keys, host) for host in etcd.hosts(stack)])
    faults = [str(status) for status in said.values() if isinstance(status, Failure)]
    if len(faults) == len(said):
        raise Failure("; ".join(faults))
    for fault in faults:
        log.warning("warning: %s", fault)
    nodes = [each for each in clients if isinstance(status := said[each.name], DeviceStatus) and status.release]
    found = [(node, each) for node in nodes for each in node.etcd.snapshots()]
    return sorted(found, key=lambda pair: pair[1].taken)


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
    if survivor:
        node, plan = _fetch(_holders(stack), lambda node: node.etcd.own_data(), latest=True)
    elif sources := [node for node, each in stored(stack) if each.name == name] if name else _holders(stack):
        node, plan = _fetch(sources, lambda node: node.etcd.fetch(name), latest=bool(name))
    else:
        raise Failure(f"no control plane has the snapshot {name[:100]!r}; see `monok8s backup --list`")
    backupfile.write(file, plan.backup, node.keys, node.authorized_keys())
    for path in plan.extras.too_large:
        log.warning("warning: %s on %s is too large for a backup; keep a copy of it yourself", path, node.name)
    return node, plan.backup
