"""Throttles writes to the idle slot by the flash profile, and slows them when etcd's fsyncs get slower."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from monok8s.etcd import client as etcd
from monok8s.etcd.rules import pacing
from monok8s.etcd.rules.pacing import Fsyncs

_ADJUST_EVERY = 0.5
# A disk that has stalled once is not made to wait for minutes on top.
_LONGEST_REST = 2.0


class Pace:
    """Chooses the size of writes and the rest between them. Without etcd it stays at the profile's fastest."""

    def __init__(self, profile: str, fsyncs: Callable[[], Fsyncs | None] = etcd.fsyncs) -> None:
        self._profile, self._fsyncs = pacing.profile(profile), fsyncs
        self.write_rate = self._profile.quickest
        self._seen = fsyncs() if self._profile.quickest != self._profile.slowest else None
        self._usual = self._seen.mean_since(Fsyncs(0, 0)) if self._seen else None
        self._adjust_at = time.monotonic() + _ADJUST_EVERY

    def _adjust(self) -> None:
        if not (self._seen and self._usual) or time.monotonic() < self._adjust_at:
            return
        now = self._fsyncs()
        self._adjust_at = time.monotonic() + _ADJUST_EVERY
        if not now:
            # It has answered before, so it may be in trouble.
            self.write_rate = self._profile.slowest
        elif now.number < self._seen.number:
            # It has started again.
            self._seen = now
        elif (mean := now.mean_since(self._seen)) is not None:
            self.write_rate, self._seen = self._profile.next(self.write_rate, mean / self._usual), now

    @contextmanager
    def using_the_disk(self) -> Iterator[None]:
        began = time.monotonic()
        yield
        if self.write_rate.rest:
            time.sleep(min(self.write_rate.rest * (time.monotonic() - began), _LONGEST_REST))
        self._adjust()
