"""`monok8s backup`, `monok8s restore` and `monok8s etcd`."""

from datetime import UTC, datetime
from pathlib import Path

from monok8s.base.errors import Failure
from monok8s.base.units import MIB
from monok8s_pulumi.cli.commands import Arguments, Commands, add, group
from monok8s_pulumi.device import backupfile
from monok8s_pulumi.operations import backup as backups
from monok8s_pulumi.operations import etcd, restore
from monok8s_pulumi.operations.stack import Stack
from monok8s_pulumi.workstation.table import aligned


def _backup(stack: Stack, arguments: Arguments) -> None:
    if arguments.list:
        rows = [[each.name, node.name, f"{each.size / MIB:.1f} MiB"] for node, each in backups.stored(stack)]
        print("\n".join(aligned([["SNAPSHOT", "ON", "SIZE"], *rows])))
        return
    file = arguments.file or Path(f"{stack.name}-{datetime.now(UTC):%Y%m%dT%H%M%SZ}.backup")
    node, backup = backups.write(stack, file, arguments.stored, survivor=arguments.survivor)
    size = len(backup.snapshot) / MIB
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
    print("the cluster is restored; run `pulumi up` to bring the stack's state up to date")


def add_to(top: Commands) -> None:
    backup = add(top, "backup", "write a snapshot of etcd and the cluster's keys to a file, encrypted", _backup)
    backup.add_argument("file", nargs="?", type=Path, metavar="FILE", help="default: STACK-TIME.backup")
    choice = backup.add_mutually_exclusive_group()
    choice.add_argument("--list", action="store_true", help="list the snapshots that the nodes keep")
    choice.add_argument("--from", dest="stored", default="", metavar="SNAPSHOT", help="one of those, not a new one")
    choice.add_argument("--survivor", action="store_true", help="the data of a member that has lost its quorum")
    rebuild = add(top, "restore", "rebuild the cluster from a backup", _restore)
    rebuild.add_argument("file", nargs="?", type=Path, metavar="FILE")
    rebuild.add_argument("--snapshot", type=Path, metavar="FILE", help="from `etcdctl snapshot save`")
    rebuild.add_argument("--pki", type=Path, metavar="DIR", help="a copy of /etc/kubernetes/pki")
    rebuild.add_argument("--replace", action="store_true", help="erase the cluster that the control planes hold")
    tasks = group(top.add_parser("etcd", help="look after the cluster's database"))
    text = "give back its unused space, and clear the alarm of a full one"
    add(tasks, "defrag", text, lambda stack, _: etcd.defragment(stack))
    encrypt = add(tasks, "encrypt", "encrypt its Secrets", lambda stack, a: etcd.encrypt(stack, rotate=a.rotate))
    encrypt.add_argument("--rotate", action="store_true", help="with a new key")
