"""The half of a hop after the reboot. Each function is a step of `ctl init`, and does nothing on an ordinary boot."""

import logging
import math
import socket

import yaml

from monok8s.host import checkpoint, etcd, journal, kubeadm, kubectl, paths, services, staging
from monok8s.host import disk as disks
from monok8s.host.machine import Machine
from monok8s.host.waiting import wait
from monok8s.model import names
from monok8s.model.errors import Failure
from monok8s.model.journal import Recovery, Stage, recovery
from monok8s.model.kubeadm import etcd_version, with_release
from monok8s.model.versions import ReleaseId

log = logging.getLogger(__name__)


def recover(machine: Machine) -> None:
    hop = journal.read()
    if not hop or not hop.is_open:
        return
    with disks.opened(paths.DISK) as disk:
        committed = disk.boot_state().committed
    match recovery(hop, booted=machine.slot, committed=committed, boot_id=machine.boot_id):
        case Recovery.BEGIN_TRIAL if hop.stage is Stage.ARMED:
            journal.update(stage=Stage.TRIAL, detail="starting")
        case Recovery.NOTE_COMMIT:
            journal.update(stage=Stage.COMMITTED, detail="")
        case Recovery.ROLL_BACK:
            cause = f"it got as far as: {hop.detail}" if hop.stage is Stage.TRIAL else "it never reached `ctl init`"
            log.warning("the trial of %s ended before its gate; %s", hop.release, cause)
            checkpoint.restore(etcd_served=hop.etcd_served)
            journal.update(stage=Stage.FAILED, detail=f"the trial boot was rolled back; {cause}")


def start_new_control_plane(machine: Machine) -> None:
    """Before the kubelet, so that the control plane starts once and no kubelet is newer than its API server."""
    hop = journal.at(Stage.TRIAL)
    if not hop or not machine.config.is_control_plane:
        return
    before = etcd.manifest_tag()
    cluster = with_release(yaml.safe_load(staging.SAVED_CONFIGURATION.read_text()), machine.release, before)
    new_minor = etcd_version(cluster["etcd"]["local"]["imageTag"]).series > etcd_version(before).series
    if new_minor:
        checkpoint.save_etcd()
    if (paths.HOP / "etcd").exists() and not hop.etcd_served:
        # Until the mark is on the disk nothing can have written to etcd, so its copy can be put back without loss.
        for manifest in paths.MANIFESTS.glob("kube-*.yaml"):
            manifest.unlink()
    kubeadm.renew_certificates(machine, cluster)
    kubeadm.write_etcd_manifest(machine, cluster)
    if (paths.HOP / "etcd").exists() and not hop.etcd_served:
        journal.update(detail="starting the new etcd on its own")
        services.start("kubelet")
        wait(etcd.unready, math.inf, interval=0.2, quiet=True)
        journal.update(etcd_served=True)
    kubeadm.write_control_plane_manifests(machine, cluster)


def _sshd_answers() -> bool:
    try:
        with socket.create_connection(("127.0.0.1", 22), timeout=5) as connection:
            return connection.recv(4) == b"SSH-"
    except OSError:
        return False


def _unmet(machine: Machine) -> str | None:
    if not _sshd_answers():
        return "sshd does not answer"
    try:
        if machine.config.is_control_plane:
            if missing := etcd.unready():
                return missing
            kubectl.as_admin("get", "--raw", "/readyz", f"--server=https://{machine.config.address}:{names.API_PORT}")
        node = kubectl.own_node(machine)
    except Failure:
        return "etcd or the API server is not ready"
    if (node.boot_id, node.kubelet_version) != (machine.boot_id, str(machine.release.version)):
        return "the kubelet has not reported"
    if not node.ready:
        return "the Node is not Ready"
    return None if paths.AGENT_SEEN.exists() else "the agent has not reached the API"


def gate(machine: Machine) -> None:
    """Has no limit of its own: the initramfs's deadline ends a trial that does not pass."""

    def check() -> str | None:
        missing = _unmet(machine)
        journal.update(detail=missing or "")
        return missing

    if journal.at(Stage.TRIAL):
        wait(check, math.inf)


def commit(machine: Machine) -> None:
    if hop := journal.at(Stage.TRIAL):
        # The old slot cannot run on the files and data of a later minor.
        same_minor = ReleaseId.parse(hop.from_release).version.series == machine.release.version.series
        fallback = machine.slot.other if same_minor else None
        with disks.opened(paths.DISK) as disk:
            disk.set_boot_state(disk.boot_state()._replace(committed=machine.slot, fallback=fallback))
        journal.update(stage=Stage.COMMITTED, detail="")
        log.info("committed slot %s", machine.slot)
    if paths.GATE_PASSED.parent.exists():
        paths.GATE_PASSED.touch()


def close(_: Machine) -> None:
    if journal.at(Stage.COMMITTED):
        journal.update(stage=Stage.FINISHED, detail="")
