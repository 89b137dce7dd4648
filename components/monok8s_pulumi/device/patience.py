import logging
import time
from collections.abc import Callable
from typing import TypeVar

from monok8s.base.errors import Failure, Unreachable

log = logging.getLogger(__name__)
T = TypeVar("T")
_QUIET = 15
# SSH gives a silent device up within this. A longer try was at work, building or flashing, and not waiting.
_LONGEST_TRY = 70


def once_reachable(action: Callable[[], T], timeout: float = 300) -> T:
    """Tries again while a device is away. Any other failure is final."""
    last = said = time.monotonic()
    waited = 0.0
    while True:
        try:
            return action()
        except Unreachable as fault:
            now = time.monotonic()
            waited, last = waited + min(now - last, _LONGEST_TRY), now
            if waited > timeout:
                raise Failure(f"{fault}. Gave up after {timeout:.0f} s; check its power, cable and address") from None
            if waited > _QUIET and now - said > _QUIET:
                log.info("waiting: %s", fault)
                said = now
        time.sleep(0.5)
