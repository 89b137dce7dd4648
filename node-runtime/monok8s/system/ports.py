"""Lists a machine's wired ports, and finds one by its MAC address."""

from pathlib import Path

from monok8s.base import paths
from monok8s.model.inventory import Port, is_mac
from monok8s.system import sysfs

_ETHERNET = 1


def _is_wired(link: Path) -> bool:
    is_device = (link / "device").exists() and not (link / "phy80211").exists()
    return is_device and sysfs.number(link / "type") == _ETHERNET


def _own_mac(link: Path) -> str:
    # A bond gives all its members one address.
    return sysfs.read(link / "bonding_slave/perm_hwaddr") or sysfs.read(link / "address")


def wired(sys: Path | None = None) -> list[Port]:
    links = filter(_is_wired, sorted((sys or paths.SYS).glob("class/net/*")))
    return [Port(name=link.name, mac=_own_mac(link), link=sysfs.number(link / "carrier") == 1) for link in links]


def name_of(interface: str) -> str:
    """The name of a port that is given by name or by MAC address. An unknown address stays, for errors to quote."""
    if not is_mac(interface):
        return interface
    return next((port.name for port in wired() if port.mac == interface.lower()), interface)
