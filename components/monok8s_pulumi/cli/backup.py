"""`monok8s backup` and `monok8s restore`."""

import logging
from collections.abc import Callable, Sequence
from datetime import UTC, datetime
from pathlib import Path

from monok8s.base.errors import Failure
from monok8s.etcd.rules.backups import Snapshot
from monok8s.observe.status import DeviceStatus
from monok8s_pulumi.cli.commands import Arguments, Commands, add
from monok8s_pulumi.device import backupfile, controlplanes
from monok8s_pulumi.device.backupfile import Backup
from monok8s_pulumi.device.etcd import EtcdNode
from monok8s_pulumi.device.ssh import Connection, Host
from monok8s_pulumi.operations import restore, restoreplan
from monok8s_pulumi.operations.restoreplan import Plan
from monok8s_pulumi.operations.stack import Stack
from monok8s_pulumi.workstation.table import aligned

log = logging.getLogger(__name__)
_OTHER_WAYS = (
    "If etcd has lost its quorum, --survivor takes a member's own data. `monok8s backup --list` shows the snapshots "
    "that --from can take"
)


def _hosts(stack: Stack) -> list[Host]:
    if not (hosts := [device.host for device in stack.devices.values() if device.role == "control-plane"]):
        raise Failure(f"the stack {stack.name} has no control plane, and so no etcd to back up")
    return hosts


def _holders(stack: Stack) -> list[EtcdNode]:
    return list(map(EtcdNode, controlplanes.holders(stack.keys, _hosts(stack))))


def _stored(stack: Stack) -> list[tuple[EtcdNode, Snapshot]]:
    """Also on those that hold no cluster, as after a restore that was cut short."""
    connections = [Connection(stack.keys, host) for host in _hosts(stack)]
    said = list(zip(connections, controlplanes.statuses(connections), strict=True))
    faults = [str(status) for _, status in said if isinstance(status, Failure)]
    if len(faults) == len(said):
        raise Failure("; ".join(faults))
    for fault in faults:
        log.warning("warning: %s", fault)
    nodes = [EtcdNode(each) for each, status in said if isinstance(status, DeviceStatus) and status.takes_changes]
    found = [(node, each) for node in nodes for each in node.connection.ask(list[Snapshot], "backup", "list")]
    return sorted(found, key=lambda pair: pair[1].taken)


def _list(stack: Stack) -> None:
    rows = [[s.name, node.name, f"{s.size / 2**20:.1f} MiB"] for node, s in _stored(stack)]
    print("\n".join(aligned([["SNAPSHOT", "ON", "SIZE"], *rows])))


def _examined(node: EtcdNode, backup: Backup) -> Plan:
    """One that a restore would refuse is no backup."""
    try:
        return restoreplan.examine(backup, node.facts.held)
    except Failure as failure:
        raise Failure(f"{node.name}: {failure}") from None


def _fetch(sources: Sequence[EtcdNode], get: Callable[[EtcdNode], Backup], *, latest: bool) -> tuple[EtcdNode, Plan]:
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


def _chosen(stack: Stack, arguments: Arguments) -> tuple[EtcdNode, Plan]:
    if arguments.survivor:
        return _fetch(_holders(stack), EtcdNode.own_data, latest=True)
    name = arguments.stored
    if not (sources := [node for node, each in _stored(stack) if each.name == name] if name else _holders(stack)):
        raise Failure(f"no control plane has the snapshot {name[:100]!r}; see `monok8s backup --list`")
    return _fetch(sources, lambda node: node.fetch(name), latest=bool(name))


def _backup(stack: Stack, arguments: Arguments) -> None:
    if arguments.list:
        _list(stack)
        return
    file = arguments.file or Path(f"{stack.name}-{datetime.now(UTC):%Y%m%dT%H%M%SZ}.backup")
    if file.exists() or file.is_symlink():
        raise Failure(f"{file} exists, and may be an earlier backup; choose another name")
    node, plan = _chosen(stack, arguments)
    backupfile.write(file, plan.backup, node.connection)
    for path in plan.extras.too_large:
        log.warning("warning: %s on %s is too large for a backup; keep a copy of it yourself", path, node.name)
    size = len(plan.backup.snapshot) / 2**20
    print(f"{file} holds {size:.1f} MiB of etcd from {node.name}, the cluster's CAs and the control plane's files")


def _restore(stack: Stack, arguments: Arguments) -> None:
    plain = (arguments.snapshot, arguments.pki)
    if any(plain) if arguments.file else not all(plain):
        raise Failure("give either the FILE of `monok8s backup`, or both --snapshot and --pki")
    if arguments.file:
        backup = backupfile.opened(backupfile.content(arguments.file), stack.keys, str(arguments.file))
    else:
        backup = backupfile.plain(*plain)
    restore.rebuild(stack, backup, replacing=arguments.replace)


def add_to(top: Commands) -> None:
    backup = add(top, "backup", "write a snapshot of etcd and the cluster's keys to a file, encrypted", _backup)
    backup.add_argument("file", nargs="?", type=Path, metavar="FILE", help="default: STACK-TIME.backup")
    choice = backup.add_mutually_exclusive_group()
    choice.add_argument("--list", action="store_true", help="list the snapshots that the control planes keep")
    choice.add_argument("--from", dest="stored", default="", metavar="SNAPSHOT", help="one of those, not a new one")
    choice.add_argument("--survivor", action="store_true", help="the data of a member that has lost its quorum")
    rebuild = add(top, "restore", "rebuild the cluster from a backup", _restore)
    rebuild.add_argument("file", nargs="?", type=Path, metavar="FILE")
    rebuild.add_argument("--snapshot", type=Path, metavar="FILE", help="from `etcdctl snapshot save`")
    rebuild.add_argument("--pki", type=Path, metavar="FOLDER", help="a copy of /etc/kubernetes/pki")
    rebuild.add_argument("--replace", action="store_true", help="erase the cluster that the control planes hold")
