"""`monok8s publish`: signs a release and lists it in a catalog, for an OSUpgrade to name."""

from pathlib import Path

from monok8s.base.errors import Failure
from monok8s_pulumi.cli import release
from monok8s_pulumi.cli.commands import Arguments, Commands, add
from monok8s_pulumi.operations.publish import publish
from monok8s_pulumi.operations.stack import Stack


def _publish(stack: Stack, arguments: Arguments) -> None:
    if not arguments.folder and not arguments.depot:
        raise Failure("name a DIR that an HTTP server serves, or a device with --depot, or both")
    keys, clients = stack.keys, [stack.client(name) for name in arguments.depot]
    for bundle, catalog in publish(keys, *release.recipe_of(arguments), arguments.folder, clients):
        print(f"{bundle.manifest.id} for {bundle.manifest.board} is in {catalog}")


def add_to(top: Commands) -> None:
    command = add(top, "publish", "build and sign a release, and add it to a catalog", _publish)
    command.add_argument("folder", nargs="?", type=Path, metavar="DIR", help="for any static HTTP server")
    command.add_argument("--depot", action="append", default=[], metavar="NAME", help="a device that will serve it")
    release.add_options(command)
