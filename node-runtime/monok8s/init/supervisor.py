"""Keeps trying `ctl init`, and lets a workstation hand it an enrolment and watch the outcome."""

import itertools
import logging
import os
import re
import time
from contextlib import suppress

from monok8s.base import errors, files, paths
from monok8s.base.errors import Failure
from monok8s.cluster.join import NotEnrolled
from monok8s.cluster.rules.membership import Enrolment
from monok8s.config import nodespec
from monok8s.config.sections import console
from monok8s.hardware import board as boards
from monok8s.hardware import leds
from monok8s.init import bootstrap, periodic, repair
from monok8s.install import seed
from monok8s.model.board import Board
from monok8s.system import ports, services
from monok8s.system.machine import Machine, own_config, own_release
from monok8s.system.network import bring_up, set_address

log = logging.getLogger(__name__)
_PAUSES = (10, 30, 60, 120, 300)
_FOLLOW_TIME = 1800
# kubeadm's own lines stay in the log; its last ones come with a failure.
_WORTH_SHOWING = re.compile(r"\S+ (step \d+ \([a-z-]+\)$|loading .*|waiting: .*)")


def _saved_at() -> int:
    return paths.CLUSTER_ENV.stat().st_mtime_ns if paths.CLUSTER_ENV.exists() else 0


def _configured() -> Machine:
    if not (fault := repair.fault_of(paths.CLUSTER_ENV)):
        return Machine.this()
    try:
        own_config()
    except (Failure, OSError) as cause:
        fault += f" ({cause})"
    raise Failure(fault)


def _go_online(board: Board) -> None:
    """Sets the address before anything that could wait or fail, so that someone can always log in."""
    boards.name_ports(board)
    try:
        set_address(_configured())
    except (Failure, OSError) as failure:
        log.warning("warning: cannot set the configured address: %s", failure)
        if (flashed := seed.read()) and flashed.address:
            log.warning("warning: using the address that the device was flashed with, %s", flashed.address)
            with errors.tolerating("set that address"):
                bring_up(ports.name_of(flashed.interface) or board.interface, flashed.address, flashed.gateway)


def _attempt() -> None:
    """Waits for an invitation without the lock, so that `ctl init` can be run by hand meanwhile."""
    while not paths.BOOTSTRAPPED.exists():
        saved_at = _saved_at()
        try:
            bootstrap.run(_configured())
        except NotEnrolled:
            log.info("waiting to be told to form or join a cluster")
            while not (paths.ENROLMENT.exists() or paths.BOOTSTRAPPED.exists() or _saved_at() != saved_at):
                time.sleep(0.2)


def supervise() -> None:
    board = own_release().board
    # The fan must not wait for a hold to end, or for a cluster.env that can be read.
    boards.begin(board)
    repair.once_per_boot()
    if not paths.BOOTSTRAPPED.exists():
        _go_online(board)
    periodic.begin()
    # A hold is when the console is wanted most.
    with errors.tolerating("set the console's password"):
        console.set_password(Machine.this())
    for count, pause in enumerate(itertools.chain(_PAUSES, itertools.repeat(_PAUSES[-1])), 1):
        while paths.HOLD.exists():
            time.sleep(1)
        paths.LAST_FAILURE.unlink(missing_ok=True)
        saved_at = _saved_at()
        try:
            _attempt()
            break
        except (Failure, OSError) as failure:
            log.error("%s; trying again in %d s", failure, pause)
            leds.show(board.hardware, "failed")
            files.write(paths.FAILURE_COUNT, f"{count}\n")
            files.write(paths.LAST_FAILURE, str(failure))
        # Whoever removes the record of the failure, or saves cluster.env, has asked for the next try.
        deadline = time.monotonic() + pause
        while time.monotonic() < deadline and paths.LAST_FAILURE.exists() and _saved_at() == saved_at:
            time.sleep(0.5)
    paths.FAILURE_COUNT.unlink(missing_ok=True)
    nodespec.watch(_configured)


def enrol(enrolment: Enrolment) -> None:
    """Does nothing to a node that is already a member, but wait for its bootstrap."""
    if paths.BOOTSTRAPPED.exists():
        return
    with paths.BOOTSTRAP_LOG.open(errors="replace") as lines:
        lines.seek(0, os.SEEK_END)
        files.save(paths.ENROLMENT, enrolment, 0o600)
        paths.LAST_FAILURE.unlink(missing_ok=True)
        # A reset has stopped it. Early in a boot it may be starting, which OpenRC calls a failure.
        with suppress(Failure):
            services.start("bootstrap")
        deadline = time.monotonic() + _FOLLOW_TIME
        while not paths.BOOTSTRAPPED.exists():
            time.sleep(0.2)
            for line in lines:
                if shown := _WORTH_SHOWING.match(line):
                    log.info("%s", shown[1])
            if paths.LAST_FAILURE.exists():
                raise Failure(paths.LAST_FAILURE.read_text())
            if time.monotonic() > deadline:
                raise Failure(f"bootstrap has not finished in {_FOLLOW_TIME} s; read {paths.BOOTSTRAP_LOG}")
    paths.ENROLMENT.unlink(missing_ok=True)
