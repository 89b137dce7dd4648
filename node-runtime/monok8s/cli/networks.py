"""What `ctl create` prints for Cilium and VPP, and `ctl vpp`."""

import argparse
import json
import os
import re
from pathlib import Path
from typing import Any

import msgspec

from monok8s.addons.cilium import rules as cilium
from monok8s.addons.vpp import node as pod
from monok8s.addons.vpp import rules as vpp
from monok8s.base import documents, files, paths
from monok8s.base.errors import Failure
from monok8s.model.board import Board
from monok8s.model.release import ReleaseInfo

Arguments = argparse.Namespace
MANAGER = "ctl"
# Each flag, with what takes it.
FLAGS_FOR = {
    "pull": ("cilium",),
    "board": ("cilium-node-config", "vpp"),
    "interface": ("cilium-node-config", "vpp"),
    "ports": ("vpp",),
    "vpp_command": ("vpp",),
}
# Off a node, `ctl` runs from this.
_CHECKOUT = Path(__file__).resolve().parents[3]
_BUILT_IN = _CHECKOUT / "image/boards"


def _merged(base: Any, own: Any) -> Any:
    both = isinstance(base, dict) and isinstance(own, dict)
    return base | {key: _merged(base.get(key), value) for key, value in own.items()} if both else own


def _settings(folder: Path, *, may_extend: int = 4) -> Any:
    try:
        with (folder / "board.json").open("rb") as stream:
            own = json.loads(stream.read(1 << 20))
    except (OSError, ValueError, RecursionError):
        raise Failure(f"{folder} has no board.json that can be read; give --board a board's name or folder") from None
    if may_extend and isinstance(own, dict) and isinstance(base := own.get("extends"), str):
        return _merged(_settings(_BUILT_IN / base, may_extend=may_extend - 1), own)
    return own


def _board(text: str | None, default: Path) -> Board:
    """Unless one is named: this node's, or off a node `default`."""
    if (release := files.load(paths.RELEASE, ReleaseInfo)) and text in (None, release.board.name):
        return release.board
    folder = default if not text else Path(text) if "/" in text or text.startswith(".") else _BUILT_IN / text
    # The lab's is the workstation's, and nothing here depends on it.
    settings = _merged({"architecture": "amd64"}, _settings(folder))
    return documents.decode(msgspec.json.encode(settings), Board, str(folder / "board.json"))


def _interfaces(values: list[str] | None, flag: str) -> list[str]:
    listed = [name.strip() for value in values or [] for name in value.split(",") if name.strip()]
    for name in listed:
        if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9._-]{0,14}", name):
            raise Failure(f"{flag}: {name[:40]!r} is not an interface's name; use up to 15 characters, as in eth1")
    return list(dict.fromkeys(listed))


def cilium_objects(arguments: Arguments, endpoint: tuple[str, str] | None) -> list[cilium.Object]:
    if arguments.namespace not in (None, cilium.NAMESPACE):
        raise Failure(f"Cilium lives in {cilium.NAMESPACE}; leave --namespace out")
    if not endpoint:
        raise Failure("Cilium must be told where nodes reach the API; give --server or a kubeconfig")
    parts = (make(endpoint, MANAGER, pull=bool(arguments.pull)) for make in (cilium.operator, cilium.agent))
    return [cilium.config_map(MANAGER), *(manifest for part in parts for manifest in part)]


def node_config(arguments: Arguments) -> list[cilium.Object]:
    board = _board(arguments.board, _BUILT_IN / "mono-gateway")
    config = cilium.board_config(
        board.name, _interfaces(arguments.interface, "--interface") or [board.interface], MANAGER
    )
    # The context's namespace is seldom Cilium's.
    config["metadata"]["namespace"] = arguments.namespace or cilium.NAMESPACE
    return [config]


def vpp_objects(arguments: Arguments, node: str, image: str, namespace: str) -> list[vpp.Object]:
    board, ports = _board(arguments.board, _CHECKOUT / "vpp/board"), _interfaces(arguments.ports, "--ports")
    vpp.chosen(board, ports, _interfaces(arguments.interface, "--interface") or [board.interface])
    settings, commands = vpp.settings(board), arguments.vpp_command or []
    if not node or not ports:
        example = f"--node w1 --ports {','.join(port.name for port in settings.ports)}"
        raise Failure(f"vpp needs a node and the ports to take; add them, as in {example}")
    if len(commands) > vpp.MAX_COMMANDS:
        raise Failure(f"there are {len(commands)} commands; give at most {vpp.MAX_COMMANDS}")
    return [vpp.daemon_set(node, settings, ports, commands, image=image, manager=MANAGER, namespace=namespace)]


def create_flags(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("cilium")
    group.add_argument("--pull", action="store_const", const=True, help="for nodes that lack the preloaded images")
    group = parser.add_argument_group("cilium-node-config and vpp")
    group.add_argument("--board", help="a name or a folder; default: this node's, or else the Mono Gateway")
    group.add_argument("--interface", action="append", help="the management port; default: the board's")
    group = parser.add_argument_group("vpp, which also takes --node and --image")
    group.add_argument("--ports", action="append", metavar="NAMES", help="repeated, or with commas")
    group.add_argument("--vpp-command", action="append", metavar="LINE", help="for VPP, at its start")


def vpp_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--port", action="append", required=True)
    parser.add_argument("--command", dest="vpp_command", action="append", default=[])


def prepare_vpp(arguments: Arguments) -> None:
    pod.prepare(arguments.port, arguments.vpp_command, os.environ.get("NODE_IP", ""))
