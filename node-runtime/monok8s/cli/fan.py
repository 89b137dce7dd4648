"""`ctl fan`: the program of the service `fan`."""

import argparse

from monok8s.base import paths
from monok8s.base.errors import Failure
from monok8s.cli import shell
from monok8s.hardware import fan
from monok8s.install import installer
from monok8s.system.machine import own_release


def _fan(_: argparse.Namespace) -> None:
    board = installer.own_board() if paths.INSTALLER.exists() else own_release().board
    if not board.hardware.fan:
        raise Failure(f"the board {board.name} has no `hardware.fan` to regulate")
    fan.serve(board.hardware.fan)


def add_to(commands: shell.Commands) -> None:
    shell.add(commands, "fan", "for OpenRC: regulate the fan", _fan, timed=True)
