"""Tries again, and waits, within a limit."""

import itertools
import logging
import math
import time
from collections.abc import Callable, Iterator
from typing import TypeVar

from monok8s.base import files, paths
from monok8s.base.errors import Failure, Unreachable

log = logging.getLogger(__name__)
T = TypeVar("T")
E = TypeVar("E", bound=Exception)
_REPORT_EVERY = 15
# SSH gives up on a silent device within this. A longer try was at work, building or flashing, and not waiting.
_LONGEST_TRY = 70


def attempts(timeout: float, *, interval: float = 0.5) -> Iterator[None]:
    """Yields at once, and again after each pause, until a pass of the loop has ended after the deadline."""
    deadline = time.monotonic() + timeout
    yield
    while time.monotonic() <= deadline:
        time.sleep(interval)
        yield


def retry(
    action: Callable[[], T],
    on: type[E] | tuple[type[E], ...],
    *,
    timeout: float = math.inf,
    tries: float = math.inf,
    interval: float = 0.5,
    backoff: float = 1,
    pause: Callable[[E, float], float] = lambda _, seconds: seconds,
) -> T:
    """Calls `action` until it raises none of `on`. Once the time or the tries are used up, its last error is raised.

    Each interval is `backoff` times the one before. `pause` is given the error and the interval, and returns the
    seconds to sleep. It may log, or raise the error to make it final.
    """
    deadline, count = time.monotonic() + timeout, itertools.count(1)
    while True:
        try:
            return action()
        except on as error:
            if next(count) >= tries or time.monotonic() > deadline:
                raise
            time.sleep(pause(error, interval))
            interval *= backoff


def once_reachable(action: Callable[[], T], timeout: float = 300) -> T:
    """Tries again while a device or its API is unreachable. Any other failure is final."""
    last = reported = time.monotonic()
    waited = 0.0

    def pause(fault: Unreachable, seconds: float) -> float:
        nonlocal last, reported, waited
        now = time.monotonic()
        waited, last = waited + min(now - last, _LONGEST_TRY), now
        if waited > timeout:
            raise Failure(f"{fault}. Gave up after {timeout:.0f} s; check its power, cable and address") from None
        if min(waited, now - reported) > _REPORT_EVERY:
            log.info("waiting: %s", fault)
            reported = now
        return seconds

    return retry(action, Unreachable, pause=pause)


def wait(check: Callable[[], str | None], timeout: float, *, interval: float = 0.5, quiet: bool = False) -> None:
    """Calls `check` until it no longer returns, or raises, what is still missing."""
    missing = None
    for _ in attempts(timeout, interval=interval):
        before = missing
        try:
            missing = check()
        except Failure as failure:
            missing = str(failure)
        if not missing:
            return
        if missing != before and not quiet:
            log.info("waiting: %s", missing)
    raise Failure(f"gave up after {timeout:.0f} s: {missing}")


def wait_and_report(check: Callable[[], str | None], timeout: float) -> None:
    """Waits, and has `ctl status` report what is missing meanwhile."""

    def reported() -> str | None:
        if missing := check():
            files.write(paths.WAITING, missing)
        return missing

    try:
        wait(reported, timeout, interval=2)
    finally:
        paths.WAITING.unlink(missing_ok=True)
