"""The errors that reach an operator as one message."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager

log = logging.getLogger(__name__)


class Failure(Exception):
    """A fault for the operator: the message names the cause and the fix, and is shown without a traceback."""


class Unreachable(Failure):
    """A failure after which another try may succeed."""


@contextmanager
def tolerating(what: str) -> Iterator[None]:
    """Logs a failure as a warning, and goes on."""
    try:
        yield
    except (Failure, OSError, OverflowError) as trouble:
        log.warning("warning: cannot %s: %s", what, trouble)
