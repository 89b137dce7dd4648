"""Limits are for a machine under heavy load: no test that passes waits one out."""

import threading
import time

from monok8s.base.errors import Failure

LIMIT = 120
PAUSE = 0.04


def until(condition):
    deadline = time.monotonic() + LIMIT
    while not (found := condition()):
        assert time.monotonic() < deadline, f"this did not come about in {LIMIT} s"
        time.sleep(PAUSE)
    return found


class Loop(threading.Thread):
    """As `loop.forever`, but it can be stopped. It also stands still between turns while `frozen()`."""

    def __init__(self, turn, frozen=lambda: False, close=lambda: None):
        super().__init__(daemon=True)
        self.turn, self.frozen, self.turns, self.crash = turn, frozen, 0, None
        self._close = close
        self.failures, self._ending = 0, threading.Event()
        self.start()

    def run(self):
        pause = 0
        while not self._ending.wait(pause):
            pause = PAUSE
            try:
                if not self.frozen():
                    pause = self.turn()
                    self.turns += 1
            except Failure as failure:
                self.failures += 1
                print(f"a turn failed: {failure}")
            except Exception as error:
                self.crash = error
                return

    def stop(self):
        self._ending.set()
        self.join()
        self._close()
