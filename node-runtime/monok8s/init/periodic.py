"""What a node does by itself from time to time. Where all is well, none writes to the disk."""

import logging
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import NoReturn

from monok8s.base import files, paths
from monok8s.base.errors import Failure
from monok8s.cluster import etcd_recovery, kubelet_recovery, renewal
from monok8s.config import nodespec
from monok8s.config.rules.spec import NodeSpec
from monok8s.config.sections import backupstorage
from monok8s.etcd import backups
from monok8s.init import repair
from monok8s.release import snapshotcopy
from monok8s.system import logrotation
from monok8s.system.machine import Machine
from monok8s.upgrade.host import journal

log = logging.getLogger(__name__)
_MINUTE, _HOUR = 60, 3600
_TICK = 5


@dataclass
class Task:
    name: str
    every: float
    do: Callable[[], object]
    # It is also due whenever this gives another value, and never while it gives None.
    cue: Callable[[], object] = lambda: True
    _due: float = 0
    _cued: object = None
    _fault: str = ""

    def turn(self) -> None:
        try:
            if (cue := self.cue()) is None or (cue == self._cued and time.monotonic() < self._due):
                return
            self._cued, self._due = cue, time.monotonic() + _MINUTE
            self.do()
        # One task's fault must not end the others for the rest of the boot.
        except Exception as error:
            fault = str(error) if isinstance(error, Failure | OSError) else repr(error)
            if fault != self._fault:
                log.warning("warning: the periodic task %s fails: %s", self.name, fault)
                self._fault = fault
                files.write(paths.TASK_FAULTS / self.name, fault)
        else:
            self._due, self._fault = time.monotonic() + self.every, ""
            (paths.TASK_FAULTS / self.name).unlink(missing_ok=True)


def _once_up() -> object:
    """A cue that changes each time `ctl init` succeeds."""
    with suppress(FileNotFoundError):
        return paths.BOOTSTRAPPED.stat().st_mtime_ns
    return None


def _kubelet_key() -> object:
    return (up, paths.KUBELET_CLIENT.resolve()) if (up := _once_up()) and paths.KUBELET_CLIENT.exists() else None


def _serve_kubelet_recovery() -> None:
    if Machine.this().config.is_control_plane and "revival" not in [thread.name for thread in threading.enumerate()]:
        threading.Thread(
            target=kubelet_recovery.server().serve_forever, args=(_HOUR,), name="revival", daemon=True
        ).start()


def _renew_certificates() -> None:
    # A rollback would put the old files back.
    if not ((upgrade := journal.read()) and upgrade.is_open):
        renewal.renew(Machine.this())


def _copy_snapshot(keeper: snapshotcopy.Keeper) -> None:
    machine = Machine.this()
    (snapshotcopy.offer if machine.config.is_control_plane else keeper.fetch)(machine)


def _upload_snapshot() -> None:
    if (state := nodespec.running()) and not state.trying:
        backupstorage.upload(Machine.this(), NodeSpec(settings=state.in_force))


def _local_tasks() -> list[Task]:
    return [
        Task("logs", _MINUTE, logrotation.rotate),
        Task("data", _MINUTE, repair.run),
        Task("certificates", _HOUR, _renew_certificates, _once_up),
        Task("revival", _HOUR, _serve_kubelet_recovery, _once_up),
        Task("kubelet-key", _HOUR, lambda: kubelet_recovery.prepare(Machine.this()), _kubelet_key),
        Task("etcd", _MINUTE, lambda: etcd_recovery.tend(Machine.this()), _once_up),
        Task("backups", _MINUTE, lambda: backups.tend(Machine.this()), _once_up),
    ]


def _transfers() -> list[Task]:
    return [
        Task("backup-copy", _MINUTE, partial(_copy_snapshot, snapshotcopy.Keeper()), _once_up),
        Task("backup-upload", _MINUTE, _upload_snapshot, _once_up),
    ]


def _forever(tasks: list[Task]) -> NoReturn:
    while True:
        for task in tasks:
            with suppress(OSError):
                task.turn()
        time.sleep(_TICK)


def begin() -> None:
    # A slow link must not hold the others up.
    for tasks in (_local_tasks(), _transfers()):
        threading.Thread(target=_forever, args=(tasks,), name="periodic", daemon=True).start()
