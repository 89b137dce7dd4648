"""`monok8s bundle`: exports and inspects the offline archive, for a workstation with no network."""

from pathlib import Path

from monok8s.base.units import MIB
from monok8s.model.flavor import Flavor
from monok8s_pulumi.build import archive
from monok8s_pulumi.build.releaseinputs import Source
from monok8s_pulumi.cli.commands import Arguments, Commands, add, add_stackless, group
from monok8s_pulumi.operations import stackarchive
from monok8s_pulumi.operations.stack import Stack
from monok8s_pulumi.workstation.table import aligned


def _export(stack: Stack, arguments: Arguments) -> None:
    recipe = stackarchive.export(stack, arguments.file.resolve(), arguments.kube_version, arguments.oldest)
    _show(arguments)
    print(f"\nOn the other workstation: pulumi config set version {recipe.release.version.bare}")
    print("                          pulumi config set bundle FILE")


def _show(arguments: Arguments) -> None:
    with archive.opened(arguments.file) as file:
        file.verify()
    index = file.index
    source = Source.read()
    is_ours = index.inputs.get("monok8s") in {source.of_flavor(flavor.value)[:8] for flavor in Flavor}
    facts = [
        ["Release", index.release],
        ["Source", f"{index.inputs.get('monok8s')}, {'as in' if is_ours else 'which differs from'} this checkout"],
        ["Settings", ", ".join(sorted(key for key in index.inputs if key.startswith("image."))) or "the defaults"],
        ["Fingerprint", file.fingerprint],
    ]
    parts = [[part.kind, part.name, part.board, f"{part.size / MIB:.0f} MiB"] for part in index.parts]
    print(*aligned(facts), "", *aligned([["PART", "NAME", "FOR", "SIZE"], *parts]), sep="\n")


def add_to(top: Commands) -> None:
    commands = group(top.add_parser("bundle", help="carry a stack's releases to a workstation with no network"))
    export = add(commands, "export", "build all that the stack needs, and write it to an offline archive", _export)
    export.add_argument("file", type=Path, metavar="FILE")
    export.add_argument("--kube-version", metavar="VERSION", help="default: the stack's `version`")
    export.add_argument(
        "--from", dest="oldest", metavar="VERSION", help="the oldest node's version; default: ask the cluster"
    )
    text = "check an offline archive, and list what it holds"
    show = add_stackless(commands, "show", text, _show)
    show.add_argument("file", type=Path, metavar="FILE")
