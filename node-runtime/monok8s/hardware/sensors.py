"""Reads a board's flash wear and temperatures from sysfs."""

from pathlib import Path

from monok8s.hardware.rules.sensors import Temperature, Wear
from monok8s.system import sysfs

_RESERVE_LOW = 0x02
_LIMITS = ("passive", "hot", "critical")


def wear(device: Path) -> Wear | None:
    """The wear of an eMMC, given its directory in sysfs."""
    used = max((int(word, 16) for word in sysfs.read(device / "life_time").split()), default=0)
    low = int(sysfs.read(device / "pre_eol_info") or "0", 16) >= _RESERVE_LOW
    return Wear(used_percent=used * 10, reserve_low=low) if used or low else None


def _limit(zone: Path) -> float | None:
    trips = (kind for kind in zone.glob("trip_point_*_type") if sysfs.read(kind) in _LIMITS)
    readings = (sysfs.number(kind.with_name(kind.name.replace("_type", "_temp"))) for kind in trips)
    # A trip that is not in use reads as zero or less.
    return min((reading / 1000 for reading in readings if reading and reading > 0), default=None)


def temperatures(sys: Path) -> tuple[Temperature, ...]:
    """One temperature for each sensor name: that of the hottest zone with the name."""
    found = [
        Temperature(sensor=sysfs.read(zone / "type") or zone.name, celsius=reading / 1000, limit=_limit(zone))
        for zone in sys.glob("class/thermal/thermal_zone*")
        if (reading := sysfs.number(zone / "temp")) is not None
    ]
    return tuple({each.sensor: each for each in sorted(found, key=lambda each: (each.sensor, each.celsius))}.values())
