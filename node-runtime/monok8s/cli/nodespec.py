"""`ctl settings`."""

import argparse
import signal
import sys
from pathlib import Path

import yaml

from monok8s.base import documents
from monok8s.cli import shell
from monok8s.config import confirmation, localdns, nodespec, sections
from monok8s.config.rules.spec import Update
from monok8s.config.sections import services
from monok8s.init import repair
from monok8s.install import seed
from monok8s.system.machine import Machine


def _try(machine: Machine, update: Update) -> None:
    # A trial goes on to its end when whoever asked for it has gone.
    signal.signal(signal.SIGHUP, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    nodespec.apply(machine, update)


def _apply(arguments: argparse.Namespace) -> None:
    machine, piped = Machine.this(), arguments.file == "-"
    with sys.stdin.buffer if piped else Path(arguments.file).open("rb") as stream:
        data = stream.read(documents.MAX_YAML + 1)
    what = "standard input" if piped else arguments.file
    settings = sections.parse(data, what, machine.release.version, Path(arguments.file).parent)
    _try(machine, Update(settings=settings))


def _put(_: argparse.Namespace) -> None:
    machine, update = Machine.this(), shell.request(Update)
    if update.profile:
        # The new authorized_keys keeps the first line of the old one.
        repair.run()
    _try(machine, update)
    if new := update.management:
        seed.change(address=new.address, gateway=new.gateway, interface=new.interface)


def _show(_: argparse.Namespace) -> None:
    print(yaml.safe_dump(nodespec.status(Machine.this()).given, allow_unicode=True), end="")


def add_tasks(command: argparse.ArgumentParser) -> None:
    tasks = command.add_subparsers(required=True, metavar="TASK")
    for name, text, action in (
        ("apply", "try the settings of a YAML file, and keep them if the node stays well", _apply),
        ("show", "print the settings, without their secrets", _show),
        ("confirm", "keep a change of the network; run it from a new login", lambda _: confirmation.give()),
        ("put", "for the stack: try the parts of the spec on standard input", _put),
        ("coredns", "for OpenRC: become LocalDNS", lambda _: localdns.become_coredns()),
        ("service", "for OpenRC: become a service of host.services", lambda given: services.become(given.name)),
    ):
        task = tasks.add_parser(name, help=text, description=text)
        task.set_defaults(action=action)
        if name == "apply":
            task.add_argument("file", metavar="FILE", help="- for standard input")
        elif name == "service":
            task.add_argument("name", metavar="NAME")
