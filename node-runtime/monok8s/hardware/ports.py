"""Gives a board's network ports their names, and tells whether one works."""

import logging
from collections.abc import Sequence
from pathlib import Path

from monok8s.base import paths
from monok8s.base.errors import Failure
from monok8s.base.process import run
from monok8s.base.retry import wait
from monok8s.hardware.rules import ports
from monok8s.model.hardware import Port
from monok8s.system import sysfs

log = logging.getLogger(__name__)
_LATE_PROBES = 10


def _addresses(interface: Path) -> set[str]:
    # NXP's SDK driver has an attribute. With a mainline one, the device or its parent is named after the address.
    if stated := sysfs.read(interface / "device_addr"):
        return {stated.lower().removeprefix("0x").lstrip("0")}
    if not (interface / "device").exists():
        return set()
    return {name.partition(".")[0] for name in (interface / "device").resolve().parts[-2:]}


def interfaces(sys: Path) -> ports.Interfaces:
    return {entry.name: _addresses(entry) for entry in sys.glob("class/net/*") if entry.is_dir()}


def name(wanted: Sequence[Port], sys: Path = paths.SYS) -> None:
    def missing() -> str:
        found = interfaces(sys)
        return ", ".join(f"no port {p.name} at {p.address}" for p in wanted if not ports.current_name(p, found))

    try:
        wait(missing, _LATE_PROBES, interval=0.2, quiet=True)
    except Failure as failure:
        log.warning("%s", failure)
    for old, new in ports.renames(wanted, interfaces(sys)):
        run("ip", "link", "set", "dev", old, "down")
        run("ip", "link", "set", "dev", old, "name", new)


def unusable(interface: str, sys: Path = paths.SYS) -> str | None:
    """Why the port carries no traffic, or None. A lone control plane seems healthy without it, yet must not commit."""
    directory = sys / "class/net" / interface
    if sysfs.number(directory / "carrier") != 1:
        return f"{interface} has no link" if directory.exists() else f"there is no interface {interface}"
    return None if sysfs.number(directory / "statistics/rx_packets") else f"{interface} has received nothing"
