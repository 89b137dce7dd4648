import logging
import signal
import sys
import time
from collections.abc import Callable
from typing import NoReturn

from monok8s.model.errors import Failure

log = logging.getLogger(__name__)
BUSY, IDLE = 0.5, 2.0


def forever(turn: Callable[[], float]) -> NoReturn:
    """`turn` returns the pause before the next. The API goes away in every upgrade, so a failure is only logged."""
    # PID 1 of a container has no default action for a signal.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
    said = ""
    while True:
        try:
            pause, said = turn(), ""
        except Failure as failure:
            if str(failure) != said:
                log.warning("%s", failure)
            pause, said = 1, str(failure)
        time.sleep(pause)
