"""`monok8s image`."""

from collections.abc import Iterator
from contextlib import contextmanager

from monok8s.base.errors import Failure
from monok8s.base.schema import Invalid
from monok8s.runtime.rules.loaded import Keep
from monok8s_pulumi.cli.commands import Arguments, Commands, add, group
from monok8s_pulumi.config.rules import software
from monok8s_pulumi.device import images
from monok8s_pulumi.operations.stack import Stack
from monok8s_pulumi.workstation.table import aligned


def _names(arguments: Arguments) -> list[str]:
    try:
        return list(dict.fromkeys(software.image(name.strip()) for name in arguments.names))
    except Invalid as invalid:
        raise Failure(f"{invalid.cause}; {invalid.fix}") from None


@contextmanager
def _on_every_node(stack: Stack) -> Iterator[images.Inventories]:
    """Those that answer are served, and then the others are named."""
    inventories, silent = images.ask([stack.client(name) for name in stack.devices])
    yield inventories
    if silent:
        raise Failure(f"{'. '.join(map(str, silent))}. Run this again for those nodes; the others are done")


def _load(stack: Stack, arguments: Arguments) -> None:
    names = _names(arguments)
    with _on_every_node(stack) as inventories:
        for name in names:
            listed = any(name in has.images and has.images[name].of_stack for has in inventories.values())
            images.load(inventories, name, images.lacking(inventories, name, of_stack=listed), of_stack=listed)
            print(f"{name} is on {', '.join(node.name for node in inventories) or 'no node'}")


def _unload(stack: Stack, arguments: Arguments) -> None:
    names = _names(arguments)
    with _on_every_node(stack) as inventories:
        held = {name: image for has in inventories.values() for name, image in has.images.items()}
        for name in names:
            if name not in held or held[name].of_stack:
                fix = "take it out of cluster.images" if name in held else "see `monok8s image list`"
                raise Failure(f"{name} was not loaded by `monok8s image load`; {fix}")
        for node in inventories:
            images.keep(node, Keep(unpinned=tuple(names)))


def _list(stack: Stack, _: Arguments) -> None:
    with _on_every_node(stack) as inventories:
        rows: dict[tuple[str, str, str], list[str]] = {}
        for node, has in inventories.items():
            for image in has.images.values():
                row = (
                    image.name,
                    image.id.partition(":")[2][:12],
                    "cluster.images" if image.of_stack else "image load",
                )
                rows.setdefault(row, []).append(node.name)
        table = [[*row, ", ".join(nodes)] for row, nodes in sorted(rows.items())]
        print("\n".join(aligned([["IMAGE", "ID", "FROM", "ON"], *table])))


def add_to(top: Commands) -> None:
    tasks = group(top.add_parser("image", help="bring container images to the nodes, with no registry"))
    for command in (
        add(tasks, "load", "send images of the Docker engine to every node", _load),
        add(tasks, "unload", "let the kubelets delete them once they are unused", _unload),
    ):
        command.add_argument("names", nargs="+", metavar="IMAGE")
    add(tasks, "list", "list the loaded images", _list)
