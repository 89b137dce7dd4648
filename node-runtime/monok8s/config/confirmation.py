"""A change of the network stays only if someone logs in anew, which shows that the node can still be reached."""

import logging

from monok8s.base import paths
from monok8s.base.errors import Failure
from monok8s.base.retry import attempts

log = logging.getLogger(__name__)
PATIENCE = 60


def require() -> None:
    paths.UNCONFIRMED.touch()
    try:
        log.info("waiting %d s for `ctl settings confirm`, from a new login", PATIENCE)
        if all(paths.UNCONFIRMED.exists() for _ in attempts(PATIENCE)):
            raise Failure(f"no workstation could reach the node within {PATIENCE} s")
    finally:
        paths.UNCONFIRMED.unlink(missing_ok=True)


def give() -> None:
    try:
        paths.UNCONFIRMED.unlink()
    except FileNotFoundError:
        raise Failure("no change of the network is waiting; see `ctl status`") from None
