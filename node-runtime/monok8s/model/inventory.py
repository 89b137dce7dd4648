"""The disks and ports of a machine that nobody has described, and the choice among them."""

import re
from collections.abc import Collection, Sequence
from typing import Annotated

from msgspec import Meta

from monok8s.base.documents import Record
from monok8s.base.errors import Failure

# These reach a terminal.
_Text = Annotated[str, Meta(pattern=r"\A[ -~]{0,100}\Z")]


def printable(text: str) -> str:
    return re.sub(r"[^ -~]", "", text).strip()[:100]


def is_mac(text: str) -> bool:
    return bool(re.fullmatch(r"[0-9a-f]{2}(:[0-9a-f]{2}){5}", text, re.IGNORECASE))


class Disk(Record, frozen=True, kw_only=True):
    path: _Text
    size: int
    model: _Text = ""
    # One in a USB enclosure also has the enclosure's.
    serials: tuple[_Text, ...] = ()

    def __str__(self) -> str:
        details = (f"{self.size / 1e9:.0f} GB", self.model, self.path * bool(self.serials))
        return f"{self.serials[0] if self.serials else self.path} ({', '.join(filter(None, details))})"


class Port(Record, frozen=True, kw_only=True):
    name: _Text
    mac: _Text
    link: bool

    def __str__(self) -> str:
        return f"{self.mac} ({self.name}, {'link' if self.link else 'no link'})"


def _refusal(device: str, cause: str, key: str, offered: Collection[object]) -> Failure:
    fix = f"Set devices.{device}.{key} to one of {', '.join(map(str, offered))}"
    return Failure(f"refusing to flash {device}: {cause}. Nothing was written. {fix if offered else 'Give it one'}")


def choose_disk(device: str, wanted: str, disks: Sequence[Disk], holding_it: Collection[Disk]) -> Disk:
    """The disk that `wanted` names. Without a name: the one that already holds the device, or else the only one."""
    found = [disk for disk in disks if wanted in (disk.path, *disk.serials)] if wanted else [*holding_it] or disks
    if len(found) != 1:
        cause = f"it has {len(found) or 'no'} disk{'s' * bool(found)}" + f" named {wanted}" * bool(wanted)
        raise _refusal(device, cause, "disk", disks)
    return found[0]


def require_port(device: str, wanted: str, ports: Sequence[Port]) -> None:
    """Fails unless it is certain which port will get the device's address, and that one has a link."""
    found = [port for port in ports if not wanted or wanted == port.name or wanted.lower() == port.mac]
    if len(found) != 1:
        cause = f"it has {len(found) or 'no'} port{'s' * bool(found)}" + f" named {wanted}" * bool(wanted)
        raise _refusal(device, cause, "interface", ports)
    if not found[0].link:
        raise _refusal(device, f"its port {found[0].mac} has no link", "interface", [p for p in ports if p.link])
