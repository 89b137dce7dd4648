"""The commands that are there for use with no stack, or for moving into one."""

from pathlib import Path

from monok8s_pulumi.cli import flash, importenv, publish, targets
from monok8s_pulumi.cli.commands import Commands
from monok8s_pulumi.operations import keys


def add_to(top: Commands, key_commands: Commands) -> None:
    text = "make keys for use with no stack"
    new = key_commands.add_parser("new", help=text, description=text)
    new.add_argument("file", type=Path, metavar="FILE")
    new.set_defaults(action=lambda arguments: keys.new(arguments.file))
    for module in (flash, publish, importenv, targets):
        module.add_to(top)
