import logging
import time
from collections.abc import Callable

from monok8s.base import files, paths
from monok8s.base.errors import Failure

log = logging.getLogger(__name__)


def wait_openly(check: Callable[[], str | None], timeout: float) -> None:
    """`ctl status` tells what is missing, for as long as it is."""

    def told() -> str | None:
        if missing := check():
            files.write(paths.WAITING, missing)
        return missing

    try:
        wait(told, timeout, interval=2)
    finally:
        paths.WAITING.unlink(missing_ok=True)


def wait(check: Callable[[], str | None], timeout: float, *, interval: float = 0.5, quiet: bool = False) -> None:
    """Calls `check` until it no longer returns, or raises, what is still missing."""
    deadline = time.monotonic() + timeout
    said = None
    while True:
        try:
            missing = check()
        except Failure as failure:
            missing = str(failure)
        if not missing:
            return
        if time.monotonic() > deadline:
            raise Failure(f"gave up after {timeout:.0f} s: {missing}")
        if missing != said and not quiet:
            log.info("waiting: %s", missing)
        said = missing
        time.sleep(interval)
