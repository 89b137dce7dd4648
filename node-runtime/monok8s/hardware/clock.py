"""A clock that never starts before the build or the last shutdown, and its sync."""

import logging
import os
import time
from datetime import UTC, datetime, timedelta
from pathlib import Path

from monok8s.base import files, paths
from monok8s.base.process import succeeds
from monok8s.hardware.rules import timesync
from monok8s.model.board import Board
from monok8s.system import notices, services, sysfs
from monok8s.system.machine import Machine

log = logging.getLogger(__name__)
_RAISED = "raised"
_SYNC_PATIENCE = 20
_HOSTS_CLOCK = "chrony is not started, since a lab device has its host's clock; `cluster.ntp` acts on real boards only"


def boot_time() -> datetime:
    """When init started, by the clock as it is now. The kernel's uptime would be the host's in a lab."""
    ticks = int(Path("/proc/1/stat").read_text().rpartition(")")[2].split()[19])
    age = time.clock_gettime(time.CLOCK_BOOTTIME) - ticks / os.sysconf("SC_CLK_TCK")
    return datetime.now(UTC) - timedelta(seconds=age)


def raise_to_floor(board: Board) -> None:
    """Moves a slow clock forward. It does so once in a boot, or it would undo a correction by the time servers."""
    if board.shared_kernel or paths.CLOCK_CHECKED.exists():
        return
    floor = max(sysfs.number(file) or 0 for file in (paths.BUILT, paths.SAVED_TIME))
    if behind := time.time() < floor:
        log.warning("the clock is behind the build or the last shutdown, and is moved there")
        time.clock_settime(time.CLOCK_REALTIME, floor)
    files.write(paths.CLOCK_CHECKED, _RAISED if behind else "")


def save() -> None:
    """Saves the time for the next boot. The shutdown script does the same."""
    if paths.CLOCK_CHECKED.exists():
        files.write(paths.SAVED_TIME, f"{int(time.time())}\n")


def is_synchronised() -> bool:
    return paths.CHRONY_CONF.exists() and succeeds("chronyc", "-n", "waitsync", "1", "1", "0", "1")


def start_sync(machine: Machine) -> None:
    unused = machine.release.board.shared_kernel and machine.config.network.ntp_servers
    notices.replace("time-sync", [_HOSTS_CLOCK] if unused else [])
    if not (sources := timesync.sources(machine.release.board, machine.config.network)):
        return
    files.write(paths.CHRONY_CONF, timesync.chrony_conf(sources))
    services.start("chrony")
    # A clock that had to be raised is still wrong, and certificates are about to be made and checked by it.
    if sysfs.read(paths.CLOCK_CHECKED) == _RAISED:
        if not succeeds("chronyc", "-n", "waitsync", str(_SYNC_PATIENCE), "0", "0", "1"):
            log.warning("no time server has answered in %d s; check `cluster.ntp`", _SYNC_PATIENCE)
        files.write(paths.CLOCK_CHECKED, "")
