"""Which interfaces to rename, so that each port has its name whatever the order of probing."""

import itertools
from collections.abc import Collection, Mapping, Sequence

from monok8s.model.hardware import Port

# The device addresses of each interface, by its current name.
Interfaces = Mapping[str, Collection[str]]


def current_name(port: Port, interfaces: Interfaces) -> str | None:
    return next((name for name in sorted(interfaces) if port.address in interfaces[name]), None)


def renames(ports: Sequence[Port], interfaces: Interfaces) -> list[tuple[str, str]]:
    """The renames, in order. An interface that has another port's name first moves to a spare name."""
    wanted = {name: port.name for port in ports if (name := current_name(port, interfaces))}
    reserved = {port.name for port in ports}
    spares = (name for n in itertools.count() if (name := f"eth{n}") not in reserved and name not in interfaces)
    aside = {name: next(spares) for name in sorted(interfaces) if name in reserved and wanted.get(name) != name}
    return [*aside.items(), *((aside.get(name, name), new) for name, new in wanted.items() if name != new)]
