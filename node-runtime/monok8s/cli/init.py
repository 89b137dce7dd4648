"""`ctl init`, `ctl preflight`, `ctl repair` and `ctl reset`."""

import argparse
import sys
from pathlib import Path

from monok8s.base import paths
from monok8s.base.errors import Failure
from monok8s.cli import shell
from monok8s.config import nodespec
from monok8s.hardware.rules.checkup import Checkup
from monok8s.init import bootstrap, preflight, repair, reset
from monok8s.init.rules import steplist
from monok8s.system import services
from monok8s.system.machine import Machine, ignored_keys, own_release


def _machine(arguments: argparse.Namespace) -> Machine:
    if not (arguments.env_file or arguments.config):
        for message in ignored_keys():
            print(f"warning: {message}", file=sys.stderr)
    return Machine.this(arguments.env_file, monoks_config=arguments.config)


def _init(arguments: argparse.Namespace) -> None:
    chosen = steplist.select(",".join(arguments.steps), list(bootstrap.STEPS))
    if arguments.list:
        print("\n".join(f"{bootstrap.number(name):2}  {name}" for name in chosen))
        return
    machine = _machine(arguments)
    bootstrap.run(machine, chosen)
    nodespec.stand_in(machine.config if arguments.env_file or arguments.config else None)
    if len(chosen) == len(bootstrap.STEPS):
        # A reset has stopped it, and it is what looks after a running node.
        services.start("bootstrap")


def print_findings(found: Checkup, arguments: argparse.Namespace) -> None:
    """Prints them as text or JSON, and exits with 1 if a check has failed."""
    if arguments.json:
        shell.answer(found)
    else:
        print(found.text())
    sys.exit(int(found.failed))


def _repair(_: argparse.Namespace) -> None:
    own_release()
    repair.run(everything=True)
    if left := repair.faults():
        raise Failure("\n".join(left))


def add_to(commands: shell.Commands) -> None:
    def configured(name: str, text: str) -> argparse.ArgumentParser:
        command = commands.add_parser(name, help=text, description=text)
        source = command.add_mutually_exclusive_group()
        source.add_argument("--env-file", type=Path, help=f"default: {paths.CLUSTER_ENV}")
        source.add_argument("-c", "--config", type=Path, help="a MonoKSConfig, in place of a cluster.env")
        return command

    init = configured("init", "bring this node up")
    init.add_argument("steps", nargs="*", metavar="STEPS", help="numbers, names and ranges, as in 1-3,9; default: all")
    init.add_argument("--list", action="store_true", help="print the steps, and run none")
    init.set_defaults(action=_init, timed=True)

    check = configured("preflight", "check that init can succeed; changes nothing")
    check.add_argument("--json", action="store_true", help="print JSON")
    check.set_defaults(action=lambda arguments: print_findings(preflight.examine(_machine(arguments)), arguments))

    shell.add(commands, "repair", "repair the damaged files on the data partition", _repair)

    text = "take this node out of its cluster, and remove all that was set up for it"
    undo = commands.add_parser("reset", help=text, description=text)
    undo.add_argument("--erase-etcd", action="store_true", help="even if it holds the cluster's only etcd")
    undo.set_defaults(action=lambda arguments: reset.run_reset(Machine.this(), erase_etcd=arguments.erase_etcd))
