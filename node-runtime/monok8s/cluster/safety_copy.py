"""Saves a control plane's data before a restore erases it."""

import logging
import os

from monok8s.base import files, paths
from monok8s.base.process import run
from monok8s.cluster import kubeadm, virtualip
from monok8s.etcd import backups, controlplane_files
from monok8s.etcd import client as etcd
from monok8s.etcd.rules.bolt import Damaged
from monok8s.system import services
from monok8s.system.machine import Machine

log = logging.getLogger(__name__)


def _stop_control_plane() -> bool:
    """Stops it, and returns whether etcd shut down cleanly and so has written its whole log to its database."""
    stopped = paths.RUN / "etcd-stopped"
    for service in ("bootstrap", virtualip.SERVICE, "kubelet"):
        services.stop(service)
    paths.BOOTSTRAPPED.unlink(missing_ok=True)
    kubeadm.kill_leftovers()
    if etcd.runs():
        stopped.unlink(missing_ok=True)
    if etcd.stop_with_api_server():
        files.write(stopped, "")
    return stopped.exists()


def keep(machine: Machine) -> str:
    """Stops the control plane first, or it would acknowledge writes that the copy lacks. `ctl init` starts it again.

    Returns the snapshot's name, or nothing if etcd has no database that holds a cluster.
    """
    # The reset of a restore that was cut short may still be running, and holds this lock.
    with files.locked(paths.UPGRADE_LOCK):
        return _keep(machine)


def _keep(machine: Machine) -> str:
    backups.require_space()
    clean_stop = _stop_control_plane()
    try:
        holds_cluster = backups.summary(etcd.database()).holds_cluster
    except Damaged:
        holds_cluster = clean_stop = False
    if holds_cluster:
        file = backups.take(machine, "restore", backups.copy_database)
    else:
        file = backups.keep_files(machine, "restore")
    # The log may have writes that the database lacks. So may whatever someone has moved aside there.
    other_entries = {entry.name for entry in paths.ETCD.glob("*")} - {"member"}
    if other_entries or (not clean_stop and any(paths.ETCD.glob("member/*/*"))):
        run("cp", "-al", paths.ETCD, file.with_suffix(".etcd"), timeout=1800)
        log.info("keeping etcd's directory as it is, in %s", file.with_suffix(".etcd"))
    if controlplane_files.extras().too_large:
        run("cp", "-a", paths.KUBERNETES, file.with_suffix(".kubernetes"), timeout=1800)
    os.sync()
    return file.name if holds_cluster else ""
