"""Arms the trial of a staged release: snapshots etcd, saves a checkpoint, and reboots into the new slot."""

import logging
import os
import shutil
from collections.abc import Callable
from pathlib import Path

import yaml

from monok8s.base import files, paths
from monok8s.base.errors import Failure, Unreachable
from monok8s.base.process import run
from monok8s.boot import loaders
from monok8s.cluster import kubeadm
from monok8s.etcd import backups
from monok8s.etcd import client as etcd
from monok8s.etcd.rules import quorum
from monok8s.system import pause
from monok8s.system.machine import Machine
from monok8s.upgrade.host import checkpoint, journal
from monok8s.upgrade.rules.journal import Stage, UpgradeRequest

log = logging.getLogger(__name__)


def _mark(file: Path, true: bool) -> None:
    if true:
        files.write(file, "")
    else:
        file.unlink(missing_ok=True)


def _snapshot(machine: Machine) -> None:
    for earlier in paths.UPGRADE_DIRECTORY.glob("snapshot.db*"):
        earlier.unlink()
    # Staging may be days ago.
    checkpoint.require_room()
    if machine.config.is_control_plane:
        try:
            configuration, members = kubeadm.live_configuration(), etcd.members()
            # The controller goes by Nodes, which stay Ready for most of a minute after a power cut.
            quorum.require_quorum_without(quorum.voters(members), machine.config.name)
        except Failure as failure:
            raise Unreachable(str(failure)) from None
        files.write(paths.SAVED_CONFIGURATION, yaml.safe_dump(configuration))
        _mark(paths.SEVERAL_MEMBERS, len(members) > 1)
        _mark(paths.LAST_MEMBER, quorum.is_last_on_old_minor(members, machine.config.name))
        (paths.UPGRADE_DIRECTORY / "snapshot.db").hardlink_to(backups.take(machine, "upgrade"))


def _open_journal(machine: Machine) -> None:
    shutil.rmtree(paths.TRIAL_LOGS, ignore_errors=True)
    os.sync()
    journal.update(stage=Stage.ARMED, armed_in_boot=machine.boot_id, detail="")


def _mark_trial(machine: Machine) -> None:
    loaders.of(machine.release.board).try_once(machine.slot.other)


def _reboot(_: Machine) -> None:
    files.write(paths.REBOOTING, "")
    run("reboot")


_PREPARING: dict[str, Callable[[Machine], object]] = {
    "snapshot": _snapshot,
    "checkpoint": lambda _: checkpoint.save(),
    "open-journal": _open_journal,
}
# With the journal open, a failure here is tried again until the controller cancels the upgrade.
_LEAVING: dict[str, Callable[[Machine], object]] = {"mark-trial": _mark_trial, "reboot": _reboot}
STEPS = _PREPARING | _LEAVING


def _run(steps: dict[str, Callable[[Machine], object]], machine: Machine) -> None:
    for name, step in steps.items():
        pause.before(name)
        step(machine)


def arm(machine: Machine, request: UpgradeRequest) -> None:
    with files.locked(paths.UPGRADE_LOCK):
        entry = journal.read()
        if not entry or entry.attempt != request.attempt or entry.stage not in (Stage.STAGED, Stage.ARMED):
            raise Failure(f"{request.release} is not staged")
        if entry.stage is Stage.STAGED:
            with journal.recording_failure():
                _run(_PREPARING, machine)
        log.info("rebooting to try %s in slot %s", entry.release, entry.slot)
        _run(_LEAVING, machine)


def disarm(machine: Machine, _: UpgradeRequest) -> None:
    """Cancels an upgrade that has not rebooted yet."""
    with files.locked(paths.UPGRADE_LOCK):
        if journal.at(Stage.STAGING) or journal.at(Stage.STAGED):
            # The slot keeps what was written, for the next attempt to find.
            paths.JOURNAL.unlink()
        elif (entry := journal.at(Stage.ARMED)) and entry.armed_in_boot == machine.boot_id:
            # The mark goes first: a trial must never start with a closed journal.
            loaders.of(machine.release.board).cancel()
            paths.REBOOTING.unlink(missing_ok=True)
            journal.update(stage=Stage.FAILED, detail="the upgrade was called off before its reboot")
