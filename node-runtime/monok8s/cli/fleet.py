"""The commands with which a stack changes its fleet, and backs its cluster up."""

import argparse
import signal
import sys

from monok8s.cli import shell
from monok8s.cluster import kubeadm, leave, restore, safety_copy
from monok8s.config import encryption
from monok8s.etcd import backups, defrag
from monok8s.etcd import client as etcd
from monok8s.etcd.rules.backups import Contents
from monok8s.etcd.rules.encryption import Keyring
from monok8s.init import repair, reset
from monok8s.system.machine import Machine

Arguments = argparse.Namespace


def _invite(arguments: Arguments) -> None:
    shell.answer(kubeadm.invite_control_plane(Machine.this()) if arguments.control_plane else kubeadm.invite())


def _etcd(arguments: Arguments) -> None:
    if arguments.task == "remove":
        etcd.remove(*shell.request(tuple[str, str]))
    elif arguments.task == "defrag":
        defrag.run(Machine.this().config.name)
    else:
        shell.answer(etcd.members())


def _encryption(arguments: Arguments) -> None:
    # A restart of the API server goes on to its end when the workstation has gone.
    signal.signal(signal.SIGHUP, signal.SIG_IGN)
    match arguments.task:
        case "show":
            shell.answer(encryption.with_cluster(encryption.state()))
        case "store":
            encryption.store(shell.request(Keyring))
            # The file gets its second copy at once.
            repair.run()
        case "announce":
            encryption.announce(Machine.this())
        case "load":
            encryption.load(Machine.this())
        case "rewrite":
            encryption.rewrite()
        case "clear":
            encryption.clear(Machine.this())


def _backup(arguments: Arguments) -> None:
    match arguments.task:
        case "list":
            shell.answer(backups.listed())
        case "send":
            backups.send(shell.request(str), sys.stdout.buffer)
        case "send-own-data":
            backups.send_own_data(sys.stdout.buffer)
        case "facts":
            shell.answer(backups.facts())
        case "stage":
            restore.stage(Machine.this(), shell.request(Contents), sys.stdin.buffer)
        case "before-restore":
            print(safety_copy.keep(Machine.this()))


def _leave(arguments: Arguments) -> None:
    match arguments.task:
        case "retire":
            leave.retire(Machine.this())
        case "rescue":
            leave.to_rescue(Machine.unconfigured())
        case "abandon":
            reset.run_reset(Machine.this(), erase_etcd=True, abandon=True)


def add_to(commands: shell.Commands) -> None:
    def add(name: str, text: str, action: object, *tasks: str) -> argparse.ArgumentParser:
        command = commands.add_parser(name, help=text, description=text)
        command.set_defaults(action=action)
        if tasks:
            command.add_argument("task", choices=tasks)
        return command

    add("invite", "for the stack: make a join token", _invite).add_argument("--control-plane", action="store_true")
    add("etcd", "list or remove etcd's members, or defragment this one", _etcd, "members", "remove", "defrag")
    steps = ("show", "store", "announce", "load", "rewrite", "clear")
    add("encryption", "for the stack: change the key of the Secrets", _encryption, *steps)
    tasks = ("list", "send", "send-own-data", "facts", "stage", "before-restore")
    add("backup", "for the stack: move snapshots of etcd", _backup, *tasks)
    add("leave", "for the stack: take this node out of its cluster", _leave, "retire", "rescue", "abandon")
