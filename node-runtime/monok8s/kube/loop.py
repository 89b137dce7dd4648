"""Gives a worker a turn whenever something has changed, and now and then for what only time changes."""

import logging
import random
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterable
from typing import Any, NoReturn, Protocol

from monok8s.base.errors import Failure
from monok8s.kube.api import ApiFailure
from monok8s.kube.informer import Informer

log = logging.getLogger(__name__)
# The longest pause: in a node upgrade; while waiting for a time or polling; with nothing to do.
BUSY, IDLE, QUIET = 0.5, 2.0, 15.0
_HASTY_RETRY, _RETRY = 0.1, 2.0
# For how many tries a server that refuses is taken to be starting.
_HASTY_REFUSALS = 100


class Worker(Protocol):
    changed: threading.Event
    # Whether a node upgrade may be waiting for it. The others leave an API that has just returned to those.
    is_awaited: bool


def pause(longest: float, mirrors: Iterable[Informer[Any]]) -> float:
    """A mirror without a watch is polled."""
    return min([longest, *(min(mirror.next_try, IDLE) for mirror in mirrors if mirror.next_try < float("inf"))])


def run(worker: Worker, turn: Callable[[], float], ended: Callable[[], bool]) -> None:
    """`turn` returns the longest pause. The API goes away in every upgrade, so a failure is only logged."""
    said, refusals = "", 0
    while not ended():
        worker.changed.clear()
        try:
            longest, said, refusals = turn(), "", 0
        except Failure as failure:
            if str(failure) != said:
                log.warning("%s", failure)
            said = str(failure)
            refusals = 0 if isinstance(failure, ApiFailure) and not failure.code else refusals + 1
            hasty = worker.is_awaited and refusals <= _HASTY_REFUSALS
            time.sleep(_HASTY_RETRY if hasty else _RETRY * random.uniform(0.5, 1.5))
        else:
            worker.changed.wait(longest)


def beside(worker: Worker, turn: Callable[[], float]) -> None:
    """Runs a second worker in a thread. A crash of it must not end the first, which may be bringing the fix."""

    def work() -> None:
        while True:
            try:
                run(worker, turn, lambda: False)
            except Exception:
                log.exception("a worker has crashed, and starts again")
                time.sleep(QUIET)

    threading.Thread(target=work, daemon=True).start()


def forever(worker: Worker, turn: Callable[[], float]) -> NoReturn:
    # PID 1 of a container has no default action for a signal.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
    run(worker, turn, lambda: False)
    raise AssertionError("the loop has no end")
