"""The VPP pod's first container: checks the node as it really is, and writes the files that VPP starts from."""

import socket
from collections.abc import Iterator, Sequence
from pathlib import Path

from monok8s.addons.vpp import rules as vpp
from monok8s.base import files, paths
from monok8s.base.errors import Failure
from monok8s.hardware import ports
from monok8s.model.board import Board
from monok8s.model.release import ReleaseInfo
from monok8s.system import network, sysfs
from monok8s.system.machine import own_config

_FOR_USER_SPACE = b"fsl,dpa-ethernet-init"


def _with_lower(interface: str, sys: Path) -> Iterator[str]:
    """Yields the interface, and the ports under it if it is a VLAN, a bond or a bridge."""
    yield interface
    for link in (sys / "class/net" / interface).glob("lower_*"):
        yield from _with_lower(link.name.removeprefix("lower_"), sys)


def _management(board: Board, node_ip: str, host: Path) -> set[str]:
    """The interface that the node was told to use, and the one that has its address."""
    file = host / paths.CLUSTER_ENV.relative_to("/")
    configured = own_config(file).network.management_iface if file.exists() else ""
    holders = [name for _, name in socket.if_nameindex() if network.address_of(name) == node_ip]
    return {port for name in (configured or board.interface, *holders) for port in _with_lower(name, host / "sys")}


def _user_space_addresses(tree: Path) -> set[str]:
    """The addresses of the controllers that DPDK will open, whatever ports were chosen."""
    if window := next(tree.rglob("vsp-window"), None):
        raise Failure(
            f"the device tree has {window.relative_to(tree)}, so DPDK would also open that port of the kernel's, "
            "which may be the management port; delete the property, as vpp/board/vpp.dtsi does"
        )
    nodes = {file.read_bytes(): file.parent for file in tree.rglob("phandle")}
    given = (
        file
        for file in tree.rglob("fsl,fman-mac")
        if _FOR_USER_SPACE in file.with_name("compatible").read_bytes().split(b"\0")
        and not sysfs.read(file.with_name("status")).startswith("disabled")
    )
    # A controller's address is an offset into its frame manager's.
    macs = (nodes[handle] for file in given if (handle := file.read_bytes()) in nodes)
    return {f"{sum(int(node.name.partition('@')[2], 16) for node in (mac, mac.parent)):x}" for mac in macs}


def prepare(
    wanted: Sequence[str],
    commands: Sequence[str],
    node_ip: str,
    host: Path = Path(vpp.HOST_VIEW),
    out: Path = Path(vpp.FILES),
) -> None:
    release = files.load(host / paths.RELEASE.relative_to("/"), ReleaseInfo)
    if not release or not node_ip:
        raise Failure("`ctl vpp` runs in the VPP pod of a monok8s node; `ctl create vpp` prints that")
    board, sys = release.board, host / "sys"
    management = _management(board, node_ip, host)
    chosen = vpp.chosen(board, wanted, management)
    given, present = _user_space_addresses(sys / "firmware/devicetree/base"), ports.interfaces(sys)
    # By address, since names can be changed.
    for name in sorted(management):
        if {*given, *(port.address for port in chosen)} & set(present.get(name, ())):
            raise Failure(
                f"VPP would drive the controller of {name}, the management port; correct the board's directory"
            )
    for port in chosen:
        if port.address not in given:
            raise Failure(
                f"the running device tree does not give {port.name} ({port.address}) to user space; "
                "mark it fsl,dpa-ethernet-init, as vpp/board/vpp.dtsi does"
            )
    for name, text in vpp.files(vpp.settings(board), chosen, commands).items():
        files.write(out / name, text)
