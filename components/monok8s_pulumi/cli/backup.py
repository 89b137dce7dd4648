"""`monok8s backup` and `monok8s restore`."""

from datetime import UTC, datetime
from pathlib import Path

from monok8s.host import files, paths
from monok8s.host.status import DeviceStatus
from monok8s.model.backups import Snapshot
from monok8s.model.errors import Failure
from monok8s_pulumi.cli import restore
from monok8s_pulumi.cli.commands import Arguments, Commands, add
from monok8s_pulumi.cli.stack import Stack
from monok8s_pulumi.cli.table import aligned
from monok8s_pulumi.steps import planes
from monok8s_pulumi.workstation import backupfile
from monok8s_pulumi.workstation.ssh import Connection


def _holders(stack: Stack) -> list[Connection]:
    if not (hosts := [device.host for device in stack.devices.values() if device.role == "control-plane"]):
        raise Failure(f"the stack {stack.name} has no control plane, and so no etcd to back up")
    found = planes.holders(stack.keys, hosts)
    able = [
        c for c, s in zip(found, planes.statuses(found), strict=True) if isinstance(s, DeviceStatus) and s.takes_changes
    ]
    if not able:
        raise Failure("the control planes run a release that makes no backups; upgrade them with `pulumi up`")
    return able


def _stored(stack: Stack) -> list[tuple[Connection, Snapshot]]:
    found = [
        (holder, snapshot) for holder in _holders(stack) for snapshot in holder.ask(list[Snapshot], "backup", "list")
    ]
    return sorted(found, key=lambda pair: pair[1].taken)


def _list(stack: Stack) -> None:
    rows = [[s.name, holder.host.name, f"{s.size / 2**20:.1f} MiB"] for holder, s in _stored(stack)]
    print("\n".join(aligned([["SNAPSHOT", "ON", "SIZE"], *rows])))


def _fetch(stack: Stack, name: str) -> tuple[Connection, backupfile.Backup]:
    sources = [holder for holder, snapshot in _stored(stack) if snapshot.name == name] if name else _holders(stack)
    faults = []
    for holder in sources:
        try:
            return holder, backupfile.received(holder.run("ctl", "backup", "send", request=name))
        except Failure as failure:
            faults.append(str(failure))
    cause = "; ".join(faults) or f"no control plane has the snapshot {name[:100]!r}"
    raise Failure(f"{cause}. `monok8s backup --list` shows those that --from can take")


def _backup(stack: Stack, arguments: Arguments) -> None:
    if arguments.list:
        _list(stack)
        return
    file = arguments.file or Path(f"{stack.name}-{datetime.now(UTC):%Y%m%dT%H%M%SZ}.backup")
    if file.exists() or file.is_symlink():
        raise Failure(f"{file} exists, and may be an earlier backup; choose another name")
    holder, backup = _fetch(stack, arguments.stored)
    readers = [stack.keys.access.public, *holder.run("cat", str(paths.AUTHORIZED_KEYS)).decode().splitlines()[1:]]
    files.write_chunks(file, [backupfile.sealed(backup, readers)], 0o600)
    if backupfile.opened(file.read_bytes(), stack.keys, str(file)) != backup:
        raise Failure(f"{file} does not read back as it was written; write it to another disk")
    print(f"{file} holds {len(backup.snapshot) / 2**20:.1f} MiB of etcd from {holder.host.name}, and the cluster's CAs")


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
    backup = add(top, "backup", "write a snapshot of etcd and the cluster's CAs to a file, encrypted", _backup)
    backup.add_argument("file", nargs="?", type=Path, metavar="FILE", help="default: STACK-TIME.backup")
    choice = backup.add_mutually_exclusive_group()
    choice.add_argument("--list", action="store_true", help="list the snapshots that the control planes keep")
    choice.add_argument("--from", dest="stored", default="", metavar="SNAPSHOT", help="one of those, not a new one")
    rebuild = add(top, "restore", "rebuild the cluster from a backup", _restore)
    rebuild.add_argument("file", nargs="?", type=Path, metavar="FILE")
    rebuild.add_argument("--snapshot", type=Path, metavar="FILE", help="from `etcdctl snapshot save`")
    rebuild.add_argument("--pki", type=Path, metavar="FOLDER", help="a copy of /etc/kubernetes/pki")
    rebuild.add_argument("--replace", action="store_true", help="erase the cluster that the control planes hold")
