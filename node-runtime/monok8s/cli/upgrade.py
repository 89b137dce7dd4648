"""`ctl hop` and `ctl routes`, which the agent runs on its host."""

import argparse
import os
import sys

from monok8s.base.errors import Unreachable
from monok8s.cli import shell
from monok8s.cluster import kubeadm, pod_network
from monok8s.system.machine import Machine
from monok8s.system.rules.network import Routes
from monok8s.upgrade.host import arm as arming
from monok8s.upgrade.host import stage as staging
from monok8s.upgrade.rules.journal import UpgradeRequest
from monok8s.upgrade.rules.reporting import Task


def _upgrade(arguments: argparse.Namespace) -> None:
    machine, request = Machine.this(), shell.request(UpgradeRequest)
    tasks = {Task.STAGE: staging.stage, Task.ARM: arming.arm, Task.DISARM: arming.disarm}
    try:
        if arguments.task is Task.ADDONS:
            kubeadm.move_addons(machine)
        else:
            tasks[arguments.task](machine, request)
    except Unreachable as fault:
        print(f"ctl: {fault}", file=sys.stderr)
        sys.exit(os.EX_TEMPFAIL)


def _routes(_: argparse.Namespace) -> None:
    pod_network.route_to_pods(Machine.this(), shell.request(Routes))


def add_to(commands: shell.Commands) -> None:
    command = shell.add(commands, "hop", "for the agent: run one task of a node upgrade", _upgrade)
    command.add_argument("task", type=Task, choices=list(Task))
    shell.add(commands, "routes", "for the agent: route to other nodes' pods", _routes)
