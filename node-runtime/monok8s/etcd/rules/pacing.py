"""How fast a slot may be written to the disk that etcd also uses."""

import re
from typing import NamedTuple

from monok8s.base.units import MIB

BLOCK = 4096
_KIB = 1024
# Fewer fsyncs than this give no reliable mean.
_ENOUGH_SYNCS = 5
_FSYNC = re.compile(rb"^etcd_disk_wal_fsync_duration_seconds_(sum|count) (\S+)$", re.MULTILINE)


class WriteRate(NamedTuple):
    # Bytes in one write. An fsync of etcd's waits for at most one such write.
    piece: int
    # The pause after a write, as a multiple of the time that the write took.
    rest: float


class Profile(NamedTuple):
    quickest: WriteRate
    # A lower limit, or an etcd that is slow for another reason would stall the upgrade for ever.
    slowest: WriteRate
    # How many times as long as usual etcd's fsyncs may take.
    tolerated: float

    def next(self, write_rate: WriteRate, slowdown: float) -> WriteRate:
        """The next write rate, given etcd's slowdown. It backs off faster than it recovers."""
        if slowdown > self.tolerated:
            return WriteRate(
                max(write_rate.piece // 2, self.slowest.piece), min(write_rate.rest * 2, self.slowest.rest)
            )
        return WriteRate(
            min(write_rate.piece + 4 * BLOCK, self.quickest.piece), max(write_rate.rest * 0.9, self.quickest.rest)
        )


PROFILES = {
    "fast": Profile(WriteRate(MIB, 0), WriteRate(MIB, 0), float("inf")),
    "balanced": Profile(WriteRate(256 * _KIB, 0.5), WriteRate(64 * _KIB, 4), 1.5),
    "safe": Profile(WriteRate(64 * _KIB, 4), WriteRate(32 * _KIB, 16), 1.15),
}


def profile(name: str) -> Profile:
    """The named profile, or `balanced` for an unknown name, which a later release's controller may send."""
    return PROFILES.get(name, PROFILES["balanced"])


class Fsyncs(NamedTuple):
    """The syncs of etcd's log since it started."""

    seconds: float
    number: float

    def mean_since(self, earlier: "Fsyncs") -> float | None:
        number = self.number - earlier.number
        return (self.seconds - earlier.seconds) / number if number >= _ENOUGH_SYNCS else None


def fsyncs_in(metrics: bytes) -> Fsyncs | None:
    found = dict(_FSYNC.findall(metrics))
    try:
        return Fsyncs(float(found[b"sum"]), float(found[b"count"]))
    except (KeyError, ValueError):
        return None


def differing(current: bytes, wanted: bytes) -> list[tuple[int, int]]:
    """The start and end of each run of blocks in which the two differ."""
    runs: list[tuple[int, int]] = []
    if current == wanted:
        return runs
    for start in range(0, len(wanted), BLOCK):
        end = min(start + BLOCK, len(wanted))
        if current[start:end] != wanted[start:end]:
            runs.append((runs.pop()[0] if runs and runs[-1][1] == start else start, end))
    return runs
