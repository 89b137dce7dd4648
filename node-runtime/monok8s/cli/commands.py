"""Registers every command of `ctl`."""

import argparse
import os
import sys
from functools import partial

from monok8s.addons import registry as addons
from monok8s.base import paths
from monok8s.base.errors import Failure
from monok8s.cli import (
    access,
    create,
    data,
    fan,
    fleet,
    images,
    init,
    kubelet,
    nodespec,
    pods,
    repository,
    shell,
    shutdown,
    staged,
    upgrade,
    virtualip,
)
from monok8s.cluster.rules.membership import Enrolment
from monok8s.init import supervisor
from monok8s.install import installer
from monok8s.install.rules import install
from monok8s.observe import checkup, report, status
from monok8s.release import repository as releases
from monok8s.system.machine import Machine
from monok8s.upgrade.host import arm, checkpoint  # noqa: F401 (a trial must show that `arm` loads)

Arguments = argparse.Namespace


def _installer(arguments: Arguments) -> None:
    if arguments.task == "serve" and os.getpid() == 1:
        installer.serve()
    if arguments.task == "serve" or not paths.INSTALLER.exists():
        raise Failure("this is not the installer, and a running system never flashes a disk")
    if arguments.task == "reboot":
        installer.reboot()
    elif arguments.task == "check":
        print(installer.check(shell.request(install.Claim)).name)
    else:
        installer.install(shell.request(install.FlashRequest), sys.stdin.buffer)


def _repository(arguments: Arguments) -> None:
    key = paths.RELEASE_KEY.read_text().strip()
    if arguments.task == "lacks":
        shell.answer(releases.lacks(paths.REPOSITORY, shell.request(releases.Upload), key))
        return
    if arguments.task == "patches":
        shell.answer(releases.held_patches(paths.REPOSITORY))
        return
    if arguments.task == "add":
        releases.add(paths.REPOSITORY, shell.request(releases.Upload), sys.stdin.buffer, key, checkpoint.require_room)
    elif arguments.task == "add-patch":
        releases.add_patch(
            paths.REPOSITORY, shell.request(releases.PatchUpload), sys.stdin.buffer, checkpoint.require_room
        )
    elif arguments.task == "keep":
        releases.keep(paths.REPOSITORY, shell.request(list[str]), key)
    releases.serve()
    shell.answer(releases.catalog(paths.REPOSITORY))


def add_to(commands: shell.Commands) -> None:
    add = partial(shell.add, commands)
    init.add_to(commands)
    text = "print this node's disk space, wear, heat, certificates, etcd members and backups as JSON"
    add("report", text, lambda _: shell.answer(report.current()))
    add("status", "print this device's state as JSON", lambda _: shell.answer(status.current()))
    nodespec.add_tasks(commands.add_parser("settings", help="show or change the node settings"))
    text = "check that this device is what its board promises"
    check = add("check", text, lambda arguments: init.print_findings(checkup.examine(Machine.this()), arguments))
    check.add_argument("--json", action="store_true", help="print JSON")
    pods.add_to(commands)
    create.flags(add("create", "print Kubernetes objects, for `kubectl apply -f -`", create.run))
    add("supervise", "for OpenRC: run init until it succeeds", lambda _: supervisor.supervise(), timed=True)
    fan.add_to(commands)
    virtualip.add_to(commands)
    kubelet.add_to(commands)
    shutdown.add_to(commands)
    upgrade.add_to(commands)
    staged.add_to(commands)
    repository.add_to(commands)
    for addon in addons.ALL:
        addon.add_commands(add)
    add("enrol", "for the stack: form or join the cluster", lambda _: supervisor.enrol(shell.request(Enrolment)))
    fleet.add_to(commands)
    access.add_to(commands)
    images.add_to(commands)
    data.add_to(commands)
    tasks = ["list", "lacks", "add", "patches", "add-patch", "keep"]
    add("depot", "for the stack: fill this node's release repository", _repository).add_argument("task", choices=tasks)
    tasks = ["serve", "check", "flash", "reboot"]
    add("installer", "for the stack: flash a disk", _installer).add_argument("task", choices=tasks)
