"""`ctl check`: tests a device's hardware against its board.json. It changes nothing."""

import time
from collections.abc import Callable
from datetime import UTC, datetime
from functools import partial
from pathlib import Path

from monok8s.base import paths
from monok8s.base.errors import Failure
from monok8s.base.process import run
from monok8s.boot import loaders, luks
from monok8s.hardware import fan, ports, sensors, serial
from monok8s.hardware.rules import timesync
from monok8s.hardware.rules.checkup import Checkup, Finding, by_hand
from monok8s.hardware.rules.ports import current_name
from monok8s.model.hardware import Port
from monok8s.system import sysfs
from monok8s.system.machine import Machine

# chrony leaves the kernel to set the RTC, which it does every 11 minutes.
_RTC_TOLERANCE = 60


class _NotApplicable(Exception):
    pass


def _needs(feature: object, otherwise: str) -> None:
    if not feature:
        raise _NotApplicable(otherwise)


def _date(seconds: float) -> str:
    return f"{datetime.fromtimestamp(seconds, UTC):%Y-%m-%d %H:%M:%S} UTC"


class _Checks:
    """Each returns what it saw, or raises what is wrong."""

    def __init__(self, machine: Machine, root: Path) -> None:
        self._machine, self._root, self._sys = machine, root, root / "sys"
        self._board = machine.release.board
        self._hardware = self._board.hardware
        self.loader = loaders.of(self._board, self._at(paths.DISK), root)

    def _at(self, path: Path) -> Path:
        return self._root / path.relative_to("/")

    def interface(self, name: str) -> str:
        directory = self._sys / "class/net" / name
        if not directory.exists():
            raise Failure(f"there is no interface {name}")
        link = sysfs.number(directory / "carrier") == 1
        state = "link up" if link else "no link"
        if not sysfs.read(directory / "carrier"):
            state = f"not in use (`ip link set {name} up` to try it)"
        received, sent = (sysfs.number(directory / f"statistics/{way}_packets") or 0 for way in ("rx", "tx"))
        seen = f"{sysfs.read(directory / 'address')}, {state}, {received} packets in, {sent} out"
        if name == self._machine.interface and not (link and received and sent):
            raise Failure(f"the management port carries no traffic: {seen}")
        return seen

    def port(self, port: Port) -> str:
        if (found := current_name(port, ports.interfaces(self._sys))) != port.name:
            cause = f"is named {found}" if found else "has no interface; look for its driver in `dmesg`"
            raise Failure(f"the device at {port.address} {cause}")
        return f"{port.position or port.address}: {self.interface(port.name)}"

    def environment(self) -> str:
        if not (seen := self.loader.check_firmware()):
            raise _NotApplicable("the board describes none")
        return seen

    def fan(self) -> str:
        if not (own := self._hardware.fan):
            raise _NotApplicable("the board has none")
        rpm, celsius = fan.rpm(own, self._sys), fan.celsius(own, self._sys)
        if not rpm:
            raise Failure(f"no hwmon device {own.controller} answers" if rpm is None else "it is not spinning")
        if celsius is None:
            raise Failure(f"{rpm} rpm, but no sensor {' or '.join(own.sensors)} answers")
        run("rc-service", "fan", "status")
        return f"{rpm} rpm at {celsius:.0f} C"

    def clock(self) -> str:
        _needs(not self._board.shared_kernel, "it is the host's")
        if time.time() < (built := sysfs.number(self._at(paths.BUILT)) or 0):
            raise Failure(f"{_date(time.time())} is before the build, {_date(built)}")
        return _date(time.time())

    def rtc(self) -> str:
        _needs(self._hardware.rtc, "the board promises none")
        if (seconds := sysfs.number(self._sys / "class/rtc/rtc0/since_epoch")) is None:
            raise Failure("rtc0 is missing or has lost the time; check its battery")
        if abs(seconds - time.time()) > _RTC_TOLERANCE:
            raise Failure(f"rtc0 says {_date(seconds)}; if that outlasts 11 minutes of time sync, check its battery")
        return f"rtc0 says {_date(seconds)}"

    def time_sync(self) -> str:
        _needs(timesync.sources(self._board, self._machine.config.network), "there is no time server")
        tracking = run("chronyc", "-n", "-c", "tracking").strip().split(",")
        if len(tracking) < 5 or tracking[-1] == "Not synchronised":
            raise Failure("no time server has answered; check `cluster.ntp` and the gateway")
        return f"{tracking[4]} s from {tracking[1]}"

    def watchdog(self) -> str:
        _needs(self._hardware.watchdog, "the board promises none")
        if not (directory := self._sys / "class/watchdog/watchdog0").exists():
            raise Failure("there is no watchdog0, so a trial boot that hangs needs a person")
        return f"watchdog0 {sysfs.read(directory / 'identity')}".strip()

    def leds(self) -> str:
        _needs(self._hardware.leds, "the board has none")
        if missing := [name for name in self._hardware.leds if not (self._sys / "class/leds" / name).exists()]:
            raise Failure(f"there is no {', '.join(missing)}; the kernel may lack the driver")
        return ", ".join(self._hardware.leds)

    def self_test(self) -> str:
        _needs(failure := self._hardware.self_test_failure, "the firmware has none")
        if failure in sysfs.read(self._at(paths.CMDLINE)).split():
            raise Failure(f"the firmware passed {failure}; its console says which part")
        return "the firmware reports no failure"

    def root(self) -> str:
        _needs(self._board.has_bootloader, "this board's root has no dm-verity")
        status = run("dmsetup", "status", "root").split()
        if status[2:4] != ["verity", "V"]:
            raise Failure(f"it is corrupted, or not on dm-verity: {' '.join(status)}")
        return "on dm-verity, with no corruption seen"

    def encryption(self) -> str:
        _needs(self._at(luks.OPENED).exists(), "data is not encrypted")
        if "systemd-tpm2" not in run("cryptsetup", "luksDump", luks.PARTITION):
            raise Failure("the TPM holds no key for data, so the next boot will wait for `monok8s unlock`")
        return "data is encrypted, and its key is sealed to the TPM"

    def serial(self) -> str:
        if (eeprom := self._hardware.eeprom) and not serial.in_eeprom(eeprom, self._sys):
            raise Failure(f"no EEPROM at {eeprom.address} holds one, so the rescue system may give another serial")
        if not (found := serial.read(self._board, self._machine.interface, self._sys, self._at(paths.CMDLINE))):
            raise Failure("neither the firmware nor the management port gives one")
        return found

    def emmc(self) -> str:
        name = sysfs.read(self._at(paths.DISK_NAME))
        if not (wear := sensors.wear(self._sys / "class/block" / name / "device")):
            raise _NotApplicable("the disk gives no estimate")
        if wear.is_worn_out:
            raise Failure("it is near the end of its life; replace the device")
        return f"up to {wear.used_percent} % of its life is used"


def _finding(name: str, check: Callable[[], str]) -> Finding:
    try:
        return Finding(name=name, outcome="ok", detail=check())
    except _NotApplicable as reason:
        return Finding(name=name, outcome="not applicable", detail=str(reason))
    except (Failure, OSError, ValueError) as fault:
        return Finding(name=name, outcome="failed", detail=" ".join(str(fault).split()))


def examine(machine: Machine, root: Path = Path("/")) -> Checkup:
    board, own = machine.release.board, _Checks(machine, root)
    checks: dict[str, Callable[[], str]] = {
        f"port {machine.interface}": partial(own.interface, machine.interface),
        **{f"port {port.name}": partial(own.port, port) for port in board.hardware.ports},
        "environment": own.environment,
        "fan": own.fan,
        "clock": own.clock,
        "RTC": own.rtc,
        "time sync": own.time_sync,
        "watchdog": own.watchdog,
        "LEDs": own.leds,
        "self-test": own.self_test,
        "root": own.root,
        "boot state": own.loader.check_state,
        "encryption": own.encryption,
        "serial": own.serial,
        "eMMC": own.emmc,
    }
    return Checkup(findings=tuple(_finding(name, check) for name, check in checks.items()), by_hand=by_hand(board))
