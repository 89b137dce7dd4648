"""Regulates a board's fan. Whenever it cannot know the temperature, or stops, the fan runs at full speed."""

import logging
import signal
import threading
from pathlib import Path

from monok8s.base import paths
from monok8s.model.hardware import FULL_SPEED, Fan
from monok8s.system import sysfs

log = logging.getLogger(__name__)
_INTERVAL = 2
_MANUAL = 1


def _hwmons(sys: Path, *names: str) -> list[Path]:
    return [hwmon for hwmon in sorted(sys.glob("class/hwmon/*")) if sysfs.read(hwmon / "name") in names]


def celsius(fan: Fan, sys: Path) -> float | None:
    readings = (sysfs.number(hwmon / "temp1_input") for hwmon in _hwmons(sys, *fan.sensors))
    return max((reading / 1000 for reading in readings if reading is not None), default=None)


def rpm(fan: Fan, sys: Path) -> int | None:
    found = _hwmons(sys, fan.controller)
    return sysfs.number(found[0] / f"fan{fan.channel}_input") if found else None


def _set_speed(fan: Fan, sys: Path, pwm: int) -> bool:
    if not (found := _hwmons(sys, fan.controller)):
        return False
    # Only some controllers have a mode.
    if sysfs.number(mode := found[0] / f"pwm{fan.channel}_enable") not in (None, _MANUAL):
        sysfs.write(mode, _MANUAL)
    return sysfs.write(found[0] / f"pwm{fan.channel}", pwm)


def regulate(fan: Fan, stop: threading.Event, sys: Path = paths.SYS, interval: float = _INTERVAL) -> None:
    logged = ""
    try:
        while not stop.is_set():
            temperature = celsius(fan, sys)
            if not _set_speed(fan, sys, fan.pwm(temperature)):
                state = f"the fan cannot be set: no hwmon device {fan.controller} answers"
            elif temperature is None:
                state = f"the fan runs at full speed: no sensor {' or '.join(fan.sensors)} answers"
            else:
                state = "the fan is regulated"
            if state != logged:
                log.info("%s", logged := state)
            stop.wait(interval)
    finally:
        _set_speed(fan, sys, FULL_SPEED)


def serve(fan: Fan, sys: Path = paths.SYS) -> None:
    for ending in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(ending, signal.default_int_handler)
    regulate(fan, threading.Event(), sys)
