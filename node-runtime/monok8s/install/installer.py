"""PID 1 of the installer and of the rescue system: it serves SSH to the stack that its seed names, and nobody else."""

import logging
import math
import os
import signal
import threading
import time
from pathlib import Path
from typing import IO, NoReturn

from msgspec.structs import replace

from monok8s.base import documents, errors, files, paths
from monok8s.base.errors import Failure
from monok8s.base.retry import attempts
from monok8s.boot import disk as disks
from monok8s.boot import loaders, tpm
from monok8s.hardware import board as boards
from monok8s.hardware import clock, fan, leds, serial
from monok8s.install import discovery, flash, seed, target
from monok8s.install.links import Links
from monok8s.install.rules.discovery import Answer, fingerprint
from monok8s.install.rules.install import Claim, FlashRequest, Seed, Verdict, find_install, judge
from monok8s.model import clusterenv, names
from monok8s.model.board import Board
from monok8s.model.inventory import Disk, require_port
from monok8s.system import drivers, ports, sysfs
from monok8s.system.children import Children
from monok8s.system.rules import cmdline

log = logging.getLogger(__name__)
SEED = Path("/seed.json")
FLASH_LOCK = paths.RUN / "flash.lock"
_TICK = 0.5
_AFTER_FAULT = 10
_LOOK_EVERY = 3
_SLOW_DISK = 30


def own_board() -> Board:
    if board := files.load(paths.INSTALLER_BOARD, Board):
        return board
    raise Failure(f"the installer has no {paths.INSTALLER_BOARD}; make its medium again")


def _holds_install(board: Board, disk_path: str) -> tuple[bool, bool]:
    """Whether a flash has finished on it, and whether its boot state is valid."""
    with errors.tolerating(f"read {disk_path}"), disks.opened(Path(disk_path)) as disk:
        found = find_install(disk.read_record)
        return bool(found and found.finished), loaders.of(board, Path(disk_path)).has_state()
    return False, False


def repairs_boot(board: Board, command_line: str) -> bool:
    """Notes whether this is a rescue system. True if it has repaired the firmware, so that a reboot reaches a slot."""
    if cmdline.no_slot_boots(command_line):
        files.write(paths.RESCUE, "")
        return False
    if not (disk := cmdline.rescue_disk(command_line)):
        return False
    finished, has_state = _holds_install(board, disk)
    # A disk that was only prepared for its first flash starts this same system, as an installer.
    if finished:
        files.write(paths.RESCUE, "")
    return finished and has_state and loaders.of(board).reactivate()


def _rescue_seed(board: Board) -> Seed | None:
    for _ in attempts(_SLOW_DISK, interval=1):
        drivers.load()
        if stored := loaders.of(board).rescue_seed():
            return documents.decode(stored, Seed, "the seed")
    return None


class _Installer:
    def __init__(self) -> None:
        self._children = Children()
        self._board: Board | None = None
        self._seed: Seed | None = None
        self._links: Links | None = None
        self._serial = self._announced = ""
        self._disks: tuple[Disk, ...] = ()
        self._look_due = 0.0
        self._stop_fan = threading.Event()

    def reboot(self, *_: object) -> None:
        self._stop_fan.set()
        os.sync()
        # Let the reply to the reboot command reach the workstation.
        time.sleep(0.5 if self._board and self._board.shared_kernel else 2)
        os.execvp("busybox", ["busybox", "reboot", "-f"])

    def start(self) -> None:
        files.write(paths.INSTALLER, "")
        with errors.tolerating("lock the TPM"):
            tpm.lock()
        with errors.tolerating("use the seed"):
            self._seed = files.load(SEED, Seed)
        with errors.tolerating("set up the board"):
            self._board = own_board()
            self._start_board(self._board)
        if self._board:
            self._links = Links(self._board, self._seed, self._children, as_node=paths.RESCUE.exists())
            self._look_around(self._board, self._links)
        if self._seed:
            seed.serve_ssh(self._seed, self._children)
        else:
            log.info("the medium carries no seed, so the installer serves no SSH")
        listening = (("", names.DISCOVERY_PORT), self._describe)
        threading.Thread(target=discovery.serve, args=listening, daemon=True).start()

    def _start_board(self, board: Board) -> None:
        if board.hardware.fan:
            threading.Thread(target=fan.regulate, args=(board.hardware.fan, self._stop_fan), daemon=True).start()
        leds.show(board.hardware, "installer")
        with errors.tolerating("set the clock"):
            clock.raise_to_floor(board)
        if repairs_boot(board, sysfs.read(paths.CMDLINE)):
            log.info("the stock boot command started the rescue system; rebooting with ours")
            self.reboot()
        boards.name_ports(board)
        if board.is_generic and paths.RESCUE.exists():
            with errors.tolerating("use the seed"):
                self._seed = _rescue_seed(board)

    def _look_around(self, board: Board, links: Links) -> None:
        self._look_due = time.monotonic() + _AFTER_FAULT
        if board.is_generic:
            with errors.tolerating("look for disks and ports"):
                drivers.load()
                self._disks = tuple(target.offered())
        with errors.tolerating("bring the network up"):
            if board.emulator != "container":
                links.bring_up()
            self._look_due = time.monotonic() + _LOOK_EVERY if board.is_generic else math.inf
        # A port that came late may be where the serial is from.
        self._serial = serial.read(board, "".join(links.names[:1]))
        files.write(paths.INSTALLER_SERIAL, self._serial)

    def _describe(self) -> Answer:
        return Answer(
            serial=self._serial,
            board=self._board.name if self._board else "",
            address=self._links.address if self._links else "",
            system="rescue" if paths.RESCUE.exists() else "installer",
            seed=fingerprint(self._seed.authorized_key) if self._seed else "",
            disks=self._disks,
            ports=tuple(ports.wired()) if self._board and self._board.is_generic else (),
        )

    def turn(self) -> None:
        self._children.tend()
        if self._board and self._links and self._look_due <= time.monotonic():
            self._look_around(self._board, self._links)
        own = self._describe()
        if own.address:
            rescue = " (this is the rescue system)" if own.system == "rescue" else ""
            line = f"the installer is waiting{rescue}: serial {own.serial}, address {own.address}"
        elif self._links and (names := " or ".join(self._links.names)):
            line = f"serial {own.serial}: {names} has no address yet; it needs a cable and a DHCP server"
        else:
            line = "there is no wired port that Linux has a driver for"
        text = "\n".join([*(f"disk {disk}" for disk in own.disks), *(f"port {port}" for port in own.ports), line])
        if text != self._announced:
            for each in text.splitlines():
                log.info("%s", each)
            self._announced = text


def serve() -> NoReturn:
    installer = _Installer()
    signal.signal(signal.SIGTERM, installer.reboot)
    task = installer.start
    while True:
        try:
            task()
        # The kernel panics if PID 1 ends.
        except (Exception, KeyboardInterrupt) as fault:
            log.error("the installer goes on after a fault: %r", fault)
            time.sleep(_AFTER_FAULT)
        if task == installer.turn:
            time.sleep(_TICK)
        task = installer.turn


def _on_this_machine(claim: Claim) -> tuple[Claim, Board | None]:
    board = files.load(paths.INSTALLER_BOARD, Board)
    return target.with_path(claim) if board and board.is_generic else claim, board


def check(claim: Claim) -> Verdict:
    """Decides whether the disk needs a flash. Raises if it holds data that must not be erased."""
    with files.locked(FLASH_LOCK):
        claim, board = _on_this_machine(claim)
        verdict = judge(claim, flash.survey(Path(claim.disk), board))
        if verdict is Verdict.KEEP:
            files.write(paths.INSTALLED, "")
        return verdict


def install(request: FlashRequest, stream: IO[bytes]) -> None:
    """Flashes the disk from the release bundle in `stream`."""
    with files.locked(FLASH_LOCK):
        claim, board = _on_this_machine(request.claim)
        interface = clusterenv.parse(request.cluster_env.encode(), "cluster.env").network.management_iface
        # A rescue system has been reached through the very port that a device with no `interface` takes.
        if board and board.is_generic and (interface or not paths.RESCUE.exists()):
            require_port(claim.identity.device, interface, ports.wired())
        flash.flash(replace(request, claim=claim), stream, board)
        files.write(paths.INSTALLED, "")
        # What needed rescuing is gone.
        paths.RESCUE.unlink(missing_ok=True)


def reboot() -> None:
    with files.locked(FLASH_LOCK):
        if paths.INSTALLED.exists():
            with errors.tolerating("tell the firmware to boot the disk"):
                loaders.of(own_board()).activate()
        os.kill(1, signal.SIGTERM)
