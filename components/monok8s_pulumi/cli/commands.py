"""Helpers that declare the subcommands of `monok8s`."""

import argparse
import os
from collections.abc import Callable
from pathlib import Path
from typing import TypeAlias

from monok8s.base.errors import Failure
from monok8s_pulumi.operations.stack import Stack
from monok8s_pulumi.standalone import keyring

Arguments = argparse.Namespace
Commands: TypeAlias = "argparse._SubParsersAction[argparse.ArgumentParser]"


def group(within: argparse.ArgumentParser) -> Commands:
    return within.add_subparsers(required=True, metavar="COMMAND")


def add_stackless(
    commands: Commands, name: str, text: str, action: Callable[[Arguments], object]
) -> argparse.ArgumentParser:
    """Adds a command that needs no stack."""
    command = commands.add_parser(name, help=text, description=text)
    command.set_defaults(action=action)
    return command


def _run(action: Callable[[Stack, Arguments], object], arguments: Arguments) -> object:
    file = None if arguments.stack else arguments.keys or os.environ.get(keyring.VARIABLE)
    if not file:
        if arguments.env_files:
            raise Failure("--env-file is for use with no stack; give --keys too, and no --stack")
        return action(Stack(arguments.stack), arguments)
    try:
        return action(keyring.Keyring(Path(file), arguments.env_files), arguments)
    except Failure as failure:
        raise Failure(keyring.reworded(str(failure))) from failure


def add(
    commands: Commands, name: str, text: str, action: Callable[[Stack, Arguments], object]
) -> argparse.ArgumentParser:
    """Adds a command that works on a stack, or on a file of keys in its place."""
    command = add_stackless(commands, name, text, lambda arguments: _run(action, arguments))
    fleet = command.add_mutually_exclusive_group()
    fleet.add_argument("-s", "--stack", help="default: the selected stack")
    fleet.add_argument("--keys", metavar="FILE", help=f"use these keys and no stack; default: ${keyring.VARIABLE}")
    command.add_argument(
        "--env-file",
        dest="env_files",
        action="append",
        default=[],
        type=Path,
        metavar="FILE",
        help="with --keys: the cluster.env of a device that was flashed elsewhere; repeatable",
    )
    return command
