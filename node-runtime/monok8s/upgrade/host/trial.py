"""The steps of `ctl init` that finish a node upgrade after its reboot. They do nothing on an ordinary boot."""

import logging
import math
import socket
import threading
from collections.abc import Callable, Collection
from contextlib import suppress
from functools import partial

import yaml

from monok8s.addons import registry as addons
from monok8s.base import files, http, paths
from monok8s.base.errors import Failure
from monok8s.base.retry import wait
from monok8s.boot import loaders
from monok8s.cluster import apiserver, kubeadm
from monok8s.cluster.rules import etcd_upgrade
from monok8s.cluster.rules.kubeadm import etcd_version, with_release
from monok8s.etcd import client as etcd
from monok8s.hardware import ports
from monok8s.kube import kubectl
from monok8s.model.versions import ReleaseId
from monok8s.system import services
from monok8s.system.machine import Machine
from monok8s.upgrade.host import checkpoint, components, journal, logs, pod_network_check
from monok8s.upgrade.rules.journal import Journal, Recovery, Stage, recovery

log = logging.getLogger(__name__)
_AFTER_FAILURE = "after a failure in"
_UNREPORTED = "the kubelet has not reported"
_ALONE_FOR = _AHEAD_FOR = 3
# By the part that each is about. A check returns what is missing.
_Checks = dict[str, Callable[[], str | None]]


def _why_trial_ended(entry: Journal) -> str:
    if entry.stage is Stage.TRIAL:
        return f"it ended {entry.detail}"
    if (paths.TRIAL_LOGS / paths.BOOTSTRAP_LOG.name).exists():
        return "it ended in the first steps of `ctl init`"
    if paths.TRIAL_LOGS.exists():
        return "its init failed, or the power was cut, before `ctl init` had begun"
    return "the slot did not boot as far as its root, or the power was cut before it could"


def recover(machine: Machine) -> None:
    """Begins the trial, or records its commit, or rolls back after a trial that failed."""
    entry = journal.read()
    if not entry or not entry.is_open:
        return
    committed = loaders.of(machine.release.board).committed()
    match recovery(entry, booted=machine.slot, committed=committed, boot_id=machine.boot_id):
        case Recovery.BEGIN_TRIAL if entry.stage is Stage.ARMED:
            journal.update(stage=Stage.TRIAL, detail="in step recover")
        case Recovery.NOTE_COMMIT:
            journal.update(stage=Stage.COMMITTED, detail="")
        case Recovery.ROLL_BACK:
            cause, lines = _why_trial_ended(entry), logs.of_trial(entry.suspect)
            log.warning("the trial of %s ended before its gate; %s", entry.release, cause)
            checkpoint.restore(etcd_served=entry.etcd_served)
            journal.update(stage=Stage.FAILED, detail=f"the trial boot was rolled back; {cause}", last_log=lines)
            checkpoint.drop_etcd_copy()


def _running_upgrade(machine: Machine) -> Journal | None:
    """The journal, if this boot runs its slot. That of a failed trial must keep saying why it failed."""
    entry = journal.read()
    return entry if entry and entry.stage in (Stage.TRIAL, Stage.COMMITTED) and entry.slot is machine.slot else None


def note_step(machine: Machine, name: str) -> None:
    # A step's failure says more than the steps that the next try passes on its way there.
    if (entry := _running_upgrade(machine)) and not entry.detail.startswith(_AFTER_FAILURE):
        journal.update(detail=f"in step {name}", suspect="")


def note_failure(machine: Machine, failure: Failure) -> None:
    if _running_upgrade(machine):
        journal.update(detail=f"{_AFTER_FAILURE} {failure}", suspect="")


def refuse_selection(steps: Collection[str]) -> None:
    """Raises if the selected steps would commit a trial without its gate."""
    if "commit" in steps and "gate" not in steps and journal.at(Stage.TRIAL):
        raise Failure("this boot is a trial, and only its gate may lead to a commit; select the step gate too")


def start_new_control_plane(machine: Machine) -> None:
    """Writes the new static pods before the kubelet starts, so it is never newer than its API server."""
    entry = journal.at(Stage.TRIAL)
    if not entry or not machine.config.is_control_plane:
        return
    before = etcd.manifest_tag()
    saved = yaml.safe_load(paths.SAVED_CONFIGURATION.read_text())
    cluster = with_release(saved, machine.release, before)
    if paths.SEVERAL_MEMBERS.exists():
        etcd_upgrade.require_member_ready(machine.config.name, before, saved, cluster)
    new_minor = etcd_version(cluster["etcd"]["local"]["imageTag"]).series > etcd_version(before).series
    if new_minor:
        # One member of several must never go back to older data. The others hold it meanwhile.
        if not paths.SEVERAL_MEMBERS.exists():
            checkpoint.save_etcd()
        files.write(paths.NEW_ETCD_MINOR, "")
    etcd_first = paths.NEW_ETCD_MINOR.exists() and not entry.etcd_served
    if etcd_first:
        # Until the mark is on the disk nothing can have written to etcd, so its copy can be put back without loss.
        for manifest in paths.MANIFESTS.glob("kube-*.yaml"):
            manifest.unlink()
    kubeadm.renew_certificates(machine, cluster)
    kubeadm.write_etcd_manifest(machine, cluster)
    if etcd_first:
        if paths.LAST_MEMBER.exists():
            # The moment that it starts, the old etcd can no longer return. The new one has run on the others.
            journal.update(etcd_served=True)
        services.start("kubelet")
        _wait_for({"kubelet": _kubelet_missing, "etcd": etcd.unready})
        journal.update(etcd_served=True)
        # The kubelet runs already, so the API server starts as soon as its manifest is there.
        apiserver.hold_clients(machine)
    kubeadm.write_control_plane_manifests(machine, cluster)


def _sshd_missing() -> str | None:
    try:
        with socket.create_connection(("127.0.0.1", 22), timeout=5) as connection:
            return None if connection.recv(4) == b"SSH-" else "it sends no SSH banner"
    except OSError:
        return "it does not answer"


def _kubelet_missing() -> str | None:
    try:
        http.fetch("http://127.0.0.1:10248/healthz")
    except Failure:
        return "it is not running"
    return None


def _api_missing(machine: Machine, watch: components.Watch) -> str | None:
    watch.release_stale_leases()
    return apiserver.unready(machine)


def _node_missing(machine: Machine) -> str | None:
    try:
        node = kubectl.own_node(machine)
    except Failure:
        return "the cluster's API does not answer"
    if (node.boot_id, node.kubelet_version) != (machine.boot_id, str(machine.release.version)):
        return _UNREPORTED
    return None if node.ready else f"it is not Ready ({node.ready_message[:300]})"


def _wait_for(checks: _Checks) -> None:
    """Waits until all checks pass. It has no timeout: the initramfs's deadline ends a trial that does not."""

    awaited: list[Callable[[], str | None]] = []

    def first_unmet() -> str | None:
        # Poll the failing check alone for a while: those before it cost more and have just passed.
        if awaited:
            with suppress(Failure):
                wait(awaited.pop(), _ALONE_FOR, interval=0.1, quiet=True)
        for part, check in checks.items():
            if missing := check():
                journal.update(detail=f"waiting for {part}: {missing}", suspect=part)
                awaited.append(check)
                return f"{part}: {missing}"
        return None

    wait(first_unmet, math.inf, interval=0.1)


def _use_the_watch(machine: Machine, network: pod_network_check.PodNetwork) -> None:
    """Does ahead what would otherwise follow the components' watch. The gate does not depend on it."""
    kubeadm.upgrade_roles(machine)
    with suppress(Failure):
        wait(lambda: _node_missing(machine) or network.missing(), _AHEAD_FOR, quiet=True)


def gate(machine: Machine) -> None:
    """Waits until the node has proved healthy on the new release."""
    if not journal.at(Stage.TRIAL):
        return
    network = pod_network_check.PodNetwork(machine)
    checks: _Checks = {
        "the management port": partial(ports.unusable, machine.interface),
        "sshd": _sshd_missing,
        "kubelet": _kubelet_missing,
    }
    if machine.config.is_control_plane:
        watch = components.Watch(machine)
        checks |= {"etcd": etcd.unready, "kube-apiserver": partial(_api_missing, machine, watch)}
        _wait_for(checks)
        if _node_missing(machine) == _UNREPORTED:
            # The kubelet's calls failed while the API server started, and it now backs off for up to 30 s.
            services.restart("kubelet")
        threading.Thread(target=_use_the_watch, args=(machine, network), daemon=True).start()
        checks |= {name: partial(watch.missing, name) for name in components.NAMES}
    checks |= {
        "Node": partial(_node_missing, machine),
        **{addon.name: partial(addon.unready, machine.config) for addon in addons.ALL},
        "agent": lambda: None if paths.AGENT_SEEN.exists() else "it has not reached the API",
        "the pod network": network.missing,
    }
    _wait_for(checks)


def commit(machine: Machine) -> None:
    """Makes the trial's slot the one that boots from now on."""
    if entry := journal.at(Stage.TRIAL):
        # The old slot cannot run on the files and data of a later minor.
        same_minor = ReleaseId.parse(entry.from_release).version.series == machine.release.version.series
        loaders.of(machine.release.board).commit(machine.slot, with_fallback=same_minor)
        journal.update(stage=Stage.COMMITTED, detail="", suspect="")
        log.info("committed slot %s", machine.slot)
    paths.ON_TRIAL.unlink(missing_ok=True)
    if paths.GATE_PASSED.parent.exists():
        paths.GATE_PASSED.touch()


def close(_: Machine) -> None:
    """Marks the upgrade as finished."""
    if paths.GATE_PASSED.parent.exists():
        # Releases the initramfs's guard.
        paths.GATE_PASSED.with_name("booted").touch()
    if journal.at(Stage.COMMITTED):
        checkpoint.drop_etcd_copy()
        journal.update(stage=Stage.FINISHED, detail="")
