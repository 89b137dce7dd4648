"""Registers the commands that work with no stack, or that move a fleet into one."""

from pathlib import Path

from monok8s_pulumi.cli import flash, importenv, publish, targets
from monok8s_pulumi.cli.commands import Commands, add_stackless
from monok8s_pulumi.operations import keys


def add_to(top: Commands, key_commands: Commands) -> None:
    text = "make keys for use with no stack"
    new = add_stackless(key_commands, "new", text, lambda arguments: keys.new(arguments.file))
    new.add_argument("file", type=Path, metavar="FILE")
    for module in (flash, publish, importenv, targets):
        module.add_to(top)
