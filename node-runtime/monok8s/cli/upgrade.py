"""`ctl hop` and `ctl routes`, which the agent runs on its host."""

import argparse
import os
import shlex
import sys
from collections.abc import Callable
from functools import partial
from typing import NoReturn

from monok8s.base import paths
from monok8s.base.errors import Unreachable
from monok8s.cli import shell
from monok8s.runtime.runtimes import IMPORT_TIME
from monok8s.system.machine import Machine
from monok8s.system.rules.network import Routes
from monok8s.upgrade.host import stage as staging
from monok8s.upgrade.rules.journal import UpgradeRequest
from monok8s.upgrade.rules.reporting import Task


def _become(imports: list[tuple[str, ...]]) -> NoReturn:
    """Frees this process's memory for as long as the imports run, since those need as much again."""
    line = " && ".join(shlex.join(("timeout", str(IMPORT_TIME), *command)) for command in imports)
    # A runtime records a layer as unpacked before its files are on the disk.
    script = f'(flock 9 && {line}; sync) 9>>"$0" >/dev/null 2>&1; exec "$1" finish-stage'
    os.execvp("sh", ["sh", "-c", script, str(paths.UPGRADE_LOCK), sys.argv[0]])


def _task(task: Task) -> Callable[[Machine, UpgradeRequest], None]:
    """A stage is when a node needs the most memory, so it loads none of the others."""
    if task is Task.STAGE:
        return partial(staging.stage, importer=_become)
    from monok8s.cluster import kubeadm
    from monok8s.upgrade.host import arm

    if task is Task.ADDONS:
        return lambda machine, _: kubeadm.move_addons(machine)
    return {Task.ARM: arm.arm, Task.DISARM: arm.disarm}[task]


def _upgrade(arguments: argparse.Namespace) -> None:
    try:
        _task(arguments.task)(Machine.this(), shell.request(UpgradeRequest))
    except Unreachable as fault:
        print(f"ctl: {fault}", file=sys.stderr)
        sys.exit(os.EX_TEMPFAIL)


def _routes(_: argparse.Namespace) -> None:
    from monok8s.cluster import pod_network

    pod_network.route_to_pods(Machine.this(), shell.request(Routes))


def add_to(commands: shell.Commands) -> None:
    command = shell.add(commands, "hop", "for the agent: run one task of a node upgrade", _upgrade)
    command.add_argument("task", type=Task, choices=list(Task))
    shell.add(commands, "routes", "for the agent: route to other nodes' pods", _routes)
