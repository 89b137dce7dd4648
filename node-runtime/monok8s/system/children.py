"""Restarts child processes and reaps orphans, as PID 1 must."""

import logging
import os
import signal
import time
from contextlib import suppress

log = logging.getLogger(__name__)
_RESTART_AFTER = 2


class Children:
    """Supervises commands. Only the thread that calls `tend` may run others, since `tend` reaps every child."""

    def __init__(self) -> None:
        self._running: dict[int, tuple[str, ...]] = {}
        self._due: dict[tuple[str, ...], float] = {}

    def keep_running(self, *command: str) -> None:
        self._due[command] = 0

    def tend(self) -> None:
        """Reaps all that have ended, orphans included, and starts what should be running."""
        with suppress(ChildProcessError):
            while pid := os.waitpid(-1, os.WNOHANG)[0]:
                if command := self._running.pop(pid, None):
                    log.warning("`%s` has ended and is started again", " ".join(command[:2]))
                    self._due[command] = time.monotonic() + _RESTART_AFTER
        for command in [command for command, due in self._due.items() if due <= time.monotonic()]:
            try:
                self._running[os.posix_spawnp(command[0], command, os.environ, setsigdef=[signal.SIGPIPE])] = command
                del self._due[command]
            except OSError as error:
                log.warning("`%s` cannot be started: %s", command[0], error.strerror)
                self._due[command] = time.monotonic() + 30 * _RESTART_AFTER

    def stop(self) -> None:
        for pid in self._running:
            os.kill(pid, signal.SIGTERM)
            os.waitpid(pid, 0)
