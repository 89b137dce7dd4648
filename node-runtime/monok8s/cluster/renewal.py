"""Renews the node's certificates, at each boot and as a periodic task."""

import logging
import math
import ssl
from contextlib import suppress
from datetime import UTC, datetime

from monok8s.base import files, paths
from monok8s.base.errors import Failure
from monok8s.base.process import succeeds
from monok8s.base.retry import wait_and_report
from monok8s.cluster import apiserver, certificates, kubeadm, kubelet_recovery
from monok8s.cluster.rules.certificates import Certificate, authority_of, clock_behind
from monok8s.hardware import clock
from monok8s.kube import kubectl
from monok8s.system import services
from monok8s.system.machine import Machine

log = logging.getLogger(__name__)
_DAYS = 365
# The API server makes an in-memory certificate as it starts, and the others read their kubeconfigs only once. etcd
# needs no restart: it reads its files for each connection.
_RESTARTED = "^kube-(apiserver|controller-manager|scheduler) "


def _is_member() -> bool:
    return bool((membership := kubeadm.membership()) and membership.formed)


def _endpoint_certificate(machine: Machine) -> list[Certificate]:
    host, _, port = machine.config.api_server_endpoint.rpartition(":")
    if host and not (machine.config.is_control_plane and _is_member()):
        with suppress(OSError, ValueError, OverflowError, Failure):
            return [certificates.read("of the API server", ssl.get_server_certificate((host, int(port)), timeout=2))]
    return []


def await_clock(machine: Machine) -> None:
    """Waits while the clock is behind: nothing could log in, and renewed certificates would soon expire."""

    def behind() -> str | None:
        fault = clock_behind([*certificates.listed(), *_endpoint_certificate(machine)], datetime.now(UTC))
        # With the right time, it is the certificates that were made by a wrong clock.
        return fault if fault and not clock.is_synchronised() else None

    wait_and_report(behind, math.inf)


def _renew_control_plane(machine: Machine) -> None:
    now, leaves = datetime.now(UTC), certificates.of_control_plane()
    early = any(leaf.not_before > now for leaf in leaves) and clock.is_synchronised()
    if not early and not any(leaf.is_due(now, machine.config.name) for leaf in leaves):
        return
    log.info("renewing the control plane's certificates")
    for leaf in leaves:
        file = certificates.file_of(leaf.name)
        certificates.put(file, certificates.signed_again(certificates.pem_in(file), authority_of(leaf.name), _DAYS))
    # The kubelet starts them again. The API server's open watches would keep it for a minute, serving nobody.
    if succeeds("pkill", "-KILL", "--full", _RESTARTED):
        apiserver.hold_clients(machine)


def _renew_expired_kubelet(machine: Machine) -> None:
    """Renews the kubelet's certificate once it is invalid. Until then the kubelet rotates it itself."""
    if not (own := certificates.of_kubelet()) or own.is_valid(now := datetime.now(UTC)):
        return
    if own.not_before > now and not clock.is_synchronised():
        return
    pem = certificates.pem_in(paths.KUBELET_CLIENT)
    if machine.config.is_control_plane:
        signed = certificates.signed_again(pem, "ca", kubelet_recovery.DAYS)
    else:
        signed = kubelet_recovery.from_cluster(machine, pem)
    certificates.put(paths.KUBELET_CLIENT, signed)
    log.info("renewed the kubelet's certificate")
    if succeeds("rc-service", "kubelet", "status"):
        services.restart("kubelet")


def renew(machine: Machine) -> None:
    """Renews the certificates that are due."""
    with files.locked(paths.RUN / "renewal.lock"):
        if machine.config.is_control_plane:
            _renew_control_plane(machine)
        _renew_expired_kubelet(machine)


def at_boot(machine: Machine) -> None:
    def missing() -> str | None:
        try:
            renew(machine)
        except Failure as failure:
            return str(failure)
        return None

    if not _is_member():
        return
    serving = certificates.of_file("kubelet", paths.KUBELET_SERVER)
    if serving and serving.is_due(datetime.now(UTC), machine.config.name):
        # It is self-signed, and the kubelet makes another as it starts.
        for file in (paths.KUBELET_SERVER.with_suffix(".key"), paths.KUBELET_SERVER):
            file.unlink(missing_ok=True)
    wait_and_report(missing, kubectl.API_TIMEOUT)
