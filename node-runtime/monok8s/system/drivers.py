"""Loads the drivers that a machine's devices ask for. No udev runs that would."""

from monok8s.base import paths
from monok8s.base.process import succeeds
from monok8s.system import sysfs

_asked: set[str] = set()


def load() -> None:
    """Goes on for as long as a driver brings new devices. Most devices have no module, so failures are normal."""
    while new := set(filter(None, map(sysfs.read, paths.SYS.glob("bus/*/devices/*/modalias")))) - _asked:
        _asked.update(new)
        succeeds("modprobe", "-abq", *sorted(new))
