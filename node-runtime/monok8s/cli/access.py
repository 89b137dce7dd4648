"""`ctl endpoint` and `ctl keys`: how this node reaches its cluster, and how it is reached."""

import argparse
import signal

from monok8s.cli import shell
from monok8s.config import endpoint
from monok8s.init import repair
from monok8s.install import sshkeys
from monok8s.install.rules.install import NewKeys
from monok8s.system.machine import Machine


def _endpoint(arguments: argparse.Namespace) -> None:
    signal.signal(signal.SIGHUP, signal.SIG_IGN)
    machine = Machine.this()
    new = endpoint.wanted(machine.config, arguments.endpoint, arguments.virtual_ip)
    if new.is_control_plane:
        endpoint.prepare(machine, new)
    if not arguments.prepare:
        endpoint.use(machine, new)


def _keys(arguments: argparse.Namespace) -> None:
    repair.run()
    if arguments.task == "allow":
        sshkeys.allow(shell.request(str))
    else:
        sshkeys.switch(shell.request(NewKeys))


def add_to(commands: shell.Commands) -> None:
    move = shell.add(commands, "endpoint", "reach the cluster's API at another endpoint", _endpoint)
    move.add_argument("endpoint", metavar="HOST:PORT")
    move.add_argument("--virtual-ip", default="", metavar="ADDRESS", help="the one that the control planes hold")
    move.add_argument("--prepare", action="store_true", help="only add it to a control plane's certificate")
    keys = shell.add(commands, "keys", "for the stack: replace the SSH keys", _keys)
    keys.add_argument("task", choices=("allow", "switch"))
