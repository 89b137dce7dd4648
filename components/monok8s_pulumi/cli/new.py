"""`monok8s new`: starts a Pulumi project outside the checkout."""

from pathlib import Path

from monok8s_pulumi.cli.commands import Commands, add_stackless
from monok8s_pulumi.standalone import newproject


def new(directory: Path, given_name: str | None) -> None:
    name = newproject.create(directory, given_name)
    print(f"Made the project {name} in {directory.resolve()}, with one lab device. Next, in that directory:")
    print("  . ./activate\n  pulumi up")


def add_to(top: Commands) -> None:
    text = "start a project, with a stack of one lab device"
    command = add_stackless(top, "new", text, lambda arguments: new(arguments.directory, arguments.name))
    command.add_argument("directory", nargs="?", type=Path, default=Path(), metavar="DIR", help="default: this one")
    command.add_argument("--name", help="the Pulumi project's name; default: the directory's")
