"""PID 1 of the installer and of the rescue system: it serves SSH to the stack that its seed names, and nobody else."""

import logging
import os
import signal
import threading
import time
from pathlib import Path
from typing import IO, NoReturn

from monok8s.base import errors, files, paths
from monok8s.base.errors import Failure
from monok8s.base.process import run
from monok8s.boot import disk as disks
from monok8s.boot import loaders
from monok8s.hardware import board as boards
from monok8s.hardware import clock, fan, leds, serial
from monok8s.install import discovery, flash
from monok8s.install.rules.discovery import Answer, fingerprint
from monok8s.install.rules.install import Claim, FlashRequest, Seed, Verdict, find_install, judge
from monok8s.model import names
from monok8s.model.board import Board
from monok8s.system import dhcp, network, sysfs
from monok8s.system.children import Children
from monok8s.system.rules import cmdline

log = logging.getLogger(__name__)
SEED = Path("/seed.json")
FLASH_LOCK = paths.RUN / "flash.lock"
_TICK = 0.5
_RETRY_NETWORK = 10


def _bring_up(interface: str, seed: Seed | None, children: Children) -> None:
    """Brings the interface up with the seed's address, or else with one from DHCP."""
    run("ip", "link", "set", "dev", "lo", "up")
    run("ip", "link", "set", "dev", interface, "up")
    if seed and seed.address:
        run("ip", "address", "replace", seed.address, "broadcast", "+", "dev", interface)
        if seed.gateway:
            run("ip", "route", "replace", "default", "via", seed.gateway, "dev", interface)
    else:
        children.keep_running(*dhcp.client(interface))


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
    if not (disk := cmdline.rescue_disk(command_line)):
        return False
    finished, has_state = _holds_install(board, disk)
    by_our_script = cmdline.no_slot_boots(command_line)
    # A disk that was only prepared for its first flash starts this same system, as an installer.
    if finished or by_our_script:
        files.write(paths.RESCUE, "")
    return not by_our_script and finished and has_state and loaders.of(board).reactivate()


class _Installer:
    def __init__(self) -> None:
        self._children = Children()
        self._board: Board | None = None
        self._seed: Seed | None = None
        self._interface = self._serial = self._announced = ""
        self._network_due: float | None = None
        self._stop_fan = threading.Event()

    def reboot(self, *_: object) -> None:
        self._stop_fan.set()
        os.sync()
        # Let the reply to the reboot command reach the workstation.
        time.sleep(0.5 if self._board and self._board.shared_kernel else 2)
        os.execvp("busybox", ["busybox", "reboot", "-f"])

    def start(self) -> None:
        files.write(paths.INSTALLER, "")
        with errors.tolerating("use the seed"):
            self._seed = files.load(SEED, Seed)
        with errors.tolerating("set up the board"):
            self._board = own_board()
            self._start_board(self._board)
        if self._seed:
            files.write(Path("/data/ssh/host_key"), self._seed.host_key, 0o600)
            files.write(Path("/data/ssh/authorized_keys"), self._seed.authorized_key + "\n", 0o600)
            Path("/run/sshd").mkdir(exist_ok=True)
            self._children.keep_running("/usr/sbin/sshd", "-D", "-e")
        else:
            log.info("the medium carries no seed, so the installer serves no SSH")
        listening = (("", names.DISCOVERY_PORT), self._describe)
        threading.Thread(target=discovery.serve, args=listening, daemon=True).start()

    def _start_board(self, board: Board) -> None:
        self._interface = (self._seed and self._seed.interface) or board.interface
        if board.emulator != "container":
            self._network_due = 0
        if board.hardware.fan:
            threading.Thread(target=fan.regulate, args=(board.hardware.fan, self._stop_fan), daemon=True).start()
        leds.show(board.hardware, "installer")
        with errors.tolerating("set the clock"):
            clock.raise_to_floor(board)
        if repairs_boot(board, sysfs.read(paths.CMDLINE)):
            log.info("the stock boot command started the rescue system; rebooting with ours")
            self.reboot()
        boards.name_ports(board)
        self._read_serial(board)

    def _read_serial(self, board: Board) -> None:
        self._serial = serial.read(board.hardware, self._interface)
        files.write(paths.INSTALLER_SERIAL, self._serial)

    def _describe(self) -> Answer:
        return Answer(
            serial=self._serial,
            board=self._board.name if self._board else "",
            address=network.address_of(self._interface),
            system="rescue" if paths.RESCUE.exists() else "installer",
            seed=fingerprint(self._seed.authorized_key) if self._seed else "",
        )

    def turn(self) -> None:
        self._children.tend()
        if self._board and self._network_due is not None and self._network_due <= time.monotonic():
            self._network_due = time.monotonic() + _RETRY_NETWORK
            with errors.tolerating(f"bring {self._interface} up"):
                _bring_up(self._interface, self._seed, self._children)
                self._network_due = None
                # A port that came late may be where the serial is from.
                self._read_serial(self._board)
        own = self._describe()
        if own.address:
            rescue = " (this is the rescue system)" if own.system == "rescue" else ""
            line = f"the installer is waiting{rescue}: serial {own.serial}, address {own.address}"
        else:
            line = f"serial {own.serial}: {self._interface} has no address yet; it needs a cable and a DHCP server"
        if line != self._announced:
            log.info("%s", line)
            self._announced = line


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
            time.sleep(_RETRY_NETWORK)
        if task == installer.turn:
            time.sleep(_TICK)
        task = installer.turn


def check(claim: Claim) -> Verdict:
    """Decides whether the disk needs a flash. Raises if it holds data that must not be erased."""
    with files.locked(FLASH_LOCK):
        verdict = judge(claim, flash.survey(Path(claim.disk)))
        if verdict is Verdict.KEEP:
            files.write(paths.INSTALLED, "")
        return verdict


def install(request: FlashRequest, stream: IO[bytes]) -> None:
    """Flashes the disk from the release bundle in `stream`."""
    with files.locked(FLASH_LOCK):
        flash.flash(request, stream)
        files.write(paths.INSTALLED, "")
        # What needed rescuing is gone.
        paths.RESCUE.unlink(missing_ok=True)


def reboot() -> None:
    with files.locked(FLASH_LOCK):
        if paths.INSTALLED.exists():
            with errors.tolerating("tell the firmware to boot the disk"):
                loaders.of(own_board()).activate()
        os.kill(1, signal.SIGTERM)
