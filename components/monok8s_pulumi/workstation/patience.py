import logging
import time
from collections.abc import Callable
from typing import TypeVar

from monok8s.host.transfer import Unreachable
from monok8s.model.errors import Failure

log = logging.getLogger(__name__)
T = TypeVar("T")
_QUIET = 15


def once_reachable(action: Callable[[], T], timeout: float = 300) -> T:
    """Tries again while a device is away. Any other failure is final."""
    start = said = time.monotonic()
    while True:
        try:
            return action()
        except Unreachable as fault:
            if time.monotonic() - start > timeout:
                raise Failure(f"{fault}. Gave up after {timeout:.0f} s; check its power, cable and address") from None
            if time.monotonic() - said > _QUIET:
                log.info("waiting: %s", fault)
                said = time.monotonic()
        time.sleep(0.5)
