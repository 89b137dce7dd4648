"""Rotates the services' logs. A service holds its log open, so the log is copied and truncated in place."""

import fcntl
import os
import time
from contextlib import suppress
from pathlib import Path

from monok8s.base import files, paths
from monok8s.system import sysfs

LIMIT = 4 << 20
# For a log in memory.
SMALL_LIMIT = 256 << 10
_OLDER = ".1.log"
# Longer than `ctl enrol` follows the bootstrap log.
_ENROLMENT_TIME = 3600


def older(log: Path) -> Path:
    """The rotated file's path. It ends in .log too, so that any release's initramfs archives it with its boot."""
    return log.with_suffix(_OLDER)


def _count(log: Path) -> Path:
    return paths.RUN / "rotated" / log.name


def taken_from(log: Path) -> int:
    """How many bytes were rotated out of the log in this boot. Lock the log to keep that from changing."""
    return sysfs.number(_count(log)) or 0


def _rotate(log: Path, limit: int) -> None:
    with log.open("r+b", buffering=0) as stream:
        fcntl.flock(stream, fcntl.LOCK_EX)
        # If the log is far over its limit, only the end is kept.
        stream.seek(max(0, os.fstat(stream.fileno()).st_size - 2 * limit))
        content = stream.readall()
        # Emptied before it is saved: that leaves the least time to lose a line in, and works on a full disk.
        stream.truncate(0)
        files.write(_count(log), str(taken_from(log) + stream.tell()))
        older(log).unlink(missing_ok=True)
        files.write_chunks(older(log), [content], os.fstat(stream.fileno()).st_mode & 0o777)


def _is_followed(log: Path) -> bool:
    with suppress(FileNotFoundError):
        return log == paths.BOOTSTRAP_LOG and 0 <= time.time() - paths.ENROLMENT.stat().st_mtime < _ENROLMENT_TIME
    return False


def rotate() -> None:
    """Rotates every log that is over its limit. A failure with one log does not stop the others."""
    faults = []
    for directory, limit in ((paths.LOGS, LIMIT), (paths.RUN, SMALL_LIMIT)):
        for log in sorted(directory.glob("*.log")):
            try:
                if not log.name.endswith(_OLDER) and log.stat().st_size > limit and not _is_followed(log):
                    _rotate(log, limit)
            except FileNotFoundError:
                continue
            except OSError as fault:
                faults.append(fault)
    if faults:
        raise faults[0]
