"""Sets up the board's hardware at boot. A node works without its fan, LEDs or time server, so failures only warn."""

import logging

from monok8s.base.errors import tolerating
from monok8s.boot import loaders
from monok8s.hardware import clock, leds, ports
from monok8s.model.board import Board
from monok8s.system import drivers, kernel, services
from monok8s.system.machine import Machine

log = logging.getLogger(__name__)


def begin(board: Board) -> None:
    """Sets up all that needs no configuration."""
    hardware = board.hardware
    # First, since the fan or a port may need one.
    with tolerating("load the kernel's modules"):
        kernel.load_modules(board)
        if board.is_generic:
            drivers.load()
    if hardware.fan:
        with tolerating("start the fan's service"):
            services.start("fan")
    leds.show(hardware, "booting")
    with tolerating("set the clock"):
        clock.raise_to_floor(board)
    loaders.of(board).on_boot()


def name_ports(board: Board) -> None:
    with tolerating("name the ports"):
        ports.name(board.hardware.ports)


def sync_time(machine: Machine) -> None:
    with tolerating("start the time sync"):
        clock.start_sync(machine)


def finish(board: Board) -> None:
    leds.show(board.hardware, "up")
    with tolerating("save the time"):
        clock.save()
