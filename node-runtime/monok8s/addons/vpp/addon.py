"""The VPP pod as an `Addon`."""

import argparse
import os
from collections.abc import Callable

from monok8s.addons import options
from monok8s.addons.addon import Addon, Target
from monok8s.addons.options import MANAGER
from monok8s.addons.vpp import node, rules
from monok8s.base.errors import Failure
from monok8s.model.nodeconfig import NodeConfig
from monok8s.model.release import Image, ReleaseInfo
from monok8s.model.workloads import Object


def _objects(arguments: argparse.Namespace, target: Target) -> list[Object]:
    board = options.board(arguments.board, options.CHECKOUT / "vpp/board")
    ports = options.interfaces(arguments.ports, "--ports")
    rules.chosen(board, ports, options.interfaces(arguments.interface, "--interface") or [board.interface])
    settings, commands = rules.settings(board), arguments.vpp_command or []
    if not target.node or not ports:
        example = f"--node w1 --ports {','.join(port.name for port in settings.ports)}"
        raise Failure(f"vpp needs a node and the ports to take; add them, as in {example}")
    if len(commands) > rules.MAX_COMMANDS:
        raise Failure(f"there are {len(commands)} commands; give at most {rules.MAX_COMMANDS}")
    return [
        rules.daemon_set(
            target.node, settings, ports, commands, image=target.image, manager=MANAGER, namespace=target.namespace
        )
    ]


def _prepare(arguments: argparse.Namespace) -> None:
    node.prepare(arguments.port, arguments.vpp_command, os.environ.get("NODE_IP", ""))


class Vpp(Addon):
    name = "vpp"
    objects = {"vpp": (_objects, ("board", "interface", "ports", "vpp_command", "image", "node"))}

    def images(self, config: NodeConfig, release: ReleaseInfo) -> list[Image]:
        return rules.local_images(release)

    def add_options(self, create: argparse.ArgumentParser) -> None:
        group = create.add_argument_group("vpp, which also takes --node and --image")
        group.add_argument("--ports", action="append", metavar="NAMES", help="repeated, or with commas")
        group.add_argument("--vpp-command", action="append", metavar="LINE", help="for VPP, at its start")

    def add_commands(self, add: Callable[..., argparse.ArgumentParser]) -> None:
        command = add("vpp", "for the VPP pod: check this node and write VPP's files", _prepare)
        command.add_argument("--port", action="append", required=True)
        command.add_argument("--command", dest="vpp_command", action="append", default=[])
