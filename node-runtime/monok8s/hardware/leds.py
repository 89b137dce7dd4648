"""Sets the status LEDs. A missing LED is ignored."""

from pathlib import Path

from monok8s.base import paths
from monok8s.model.hardware import Hardware, Phase
from monok8s.system import sysfs


def show(hardware: Hardware, phase: Phase, sys: Path = paths.SYS, cmdline: Path = paths.CMDLINE) -> None:
    light = hardware.light(phase, sysfs.read(cmdline))
    for name in hardware.leds:
        led, percent = sys / "class/leds" / name, light.leds.get(name, 0)
        full = sysfs.number(led / "max_brightness") or 1
        sysfs.write(led / "trigger", "none")
        sysfs.write(led / "brightness", max(1, full * percent // 100) if percent else 0)
        if percent and light.blink:
            sysfs.write(led / "trigger", "timer")
