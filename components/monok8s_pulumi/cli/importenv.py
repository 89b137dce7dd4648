"""`monok8s import-env`: moves a fleet's cluster.env files and its build.env into a stack."""

import logging
from pathlib import Path

from monok8s_pulumi.cli import release
from monok8s_pulumi.cli.commands import Arguments, Commands, add_stackless
from monok8s_pulumi.operations.stack import Stack
from monok8s_pulumi.standalone import stackfile

log = logging.getLogger(__name__)


def _import(arguments: Arguments) -> None:
    stack, imported = Stack(arguments.stack), stackfile.read(arguments.files, release.options_of(arguments))
    for note in imported.notes:
        log.warning("%s", note)
    if arguments.stack:
        stackfile.store(stack, imported)
        return
    print(stackfile.as_yaml({"config": stackfile.prefixed(stack, imported.config)}), end="")
    for key in imported.secrets:
        log.warning(
            "%s is a secret, and is not printed; give --stack, or run `pulumi config set --secret %s`", key, key
        )


def add_to(top: Commands) -> None:
    text = "turn cluster.env files, one for each device, and build.env into a stack's configuration"
    command = add_stackless(top, "import-env", text, _import)
    command.add_argument("files", nargs="+", type=Path, metavar="FILE", help="of several build.env, the last wins")
    command.add_argument("-s", "--stack", help="write into this stack, secrets encrypted; default: print it")
    release.add_options(command)
