"""Watches a node after a change of its settings. It needs no credential but the kubelet's own."""

import json
import logging
import re
import time
from contextlib import suppress
from typing import Any

from monok8s.base import http
from monok8s.base.errors import Failure
from monok8s.config import rendering
from monok8s.config.rules import localdns, vitals
from monok8s.config.rules.settings import Settings
from monok8s.config.rules.vitals import ClusterView, Vitals, Watch
from monok8s.kube import kubectl
from monok8s.system import dns, servicelog
from monok8s.system.machine import Machine

log = logging.getLogger(__name__)
PATIENCE = 120
_DNS_PATIENCE = 20
# Longer than the kubelet takes to look at its node and tell the API.
STEADY = 15
_EXIT = re.compile(r"command failed|Failed to start ContainerManager|^panic: |^F[0-9]{4} |^ctl: ")


def _kubelet_answers() -> bool:
    with suppress(Failure):
        return bool(http.fetch("http://127.0.0.1:10248/healthz"))
    return False


def view(name: str) -> ClusterView | None:
    def get(path: str) -> Any:
        return json.loads(kubectl.as_node("get", "--raw", path))

    try:
        node = get(f"/api/v1/nodes/{name}")
        lease = get(f"/apis/coordination.k8s.io/v1/namespaces/kube-node-lease/leases/{name}")
        return vitals.view_of(node, lease, get(f"/api/v1/pods?fieldSelector=spec.nodeName%3D{name}")["items"] or [])
    except Failure:
        return None


def _name_servers(machine: Machine, settings: Settings) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """The node's name servers, and the pods'."""
    if settings.local_dns:
        return (localdns.FOR_NODE,), (localdns.FOR_PODS,)
    with suppress(Failure):
        return rendering.upstream(machine, localdns.LocalDNS()).servers, rendering.cluster_dns(machine)
    return (), rendering.cluster_dns(machine)


def take(machine: Machine, settings: Settings, watch: Watch, *, api: bool = True) -> Vitals:
    """Observes what is watched. The rest counts as down."""
    node_servers, pod_servers = _name_servers(machine, settings)
    name = f"kubernetes.default.svc.{rendering.cluster_configuration().get('clusterDomain', 'cluster.local')}"
    return Vitals(
        kubelet=Watch.KUBELET in watch and _kubelet_answers(),
        view=view(machine.config.name) if Watch.KUBELET in watch and api else None,
        node_dns=Watch.NODE_DNS in watch and any(dns.answers(server, ".", dns.NS) for server in node_servers),
        pod_dns=Watch.POD_DNS in watch and any(dns.answers(server, name) for server in pod_servers),
    )


def baseline(machine: Machine, settings: Settings, watch: Watch) -> Vitals:
    """Observes the node before a trial. A kubelet that has been started must answer afterwards, even if it is down."""
    if watch & (Watch.KUBELET | Watch.POD_DNS) and rendering.kubelet_is_started():
        return take(machine, settings, watch)._replace(kubelet=Watch.KUBELET in watch)
    return take(machine, settings, watch & Watch.NODE_DNS)


def require(machine: Machine, settings: Settings, before: Vitals, mark: int | None = None, steady: float = 0) -> None:
    """Returns once the node has done all that it did before, for `steady` seconds. `mark` is in the kubelet's log."""
    patience = PATIENCE if before.kubelet else _DNS_PATIENCE
    deadline, said, since = time.monotonic() + patience, "", None
    # The last kubelet may have renewed its lease after `before` was taken.
    if before.view and (latest := view(machine.config.name)):
        before = before._replace(view=before.view._replace(renewed=latest.renewed))
    while True:
        now = take(machine, settings, before.working, api=bool(before.view))
        exits = [] if mark is None else list(filter(_EXIT.search, servicelog.since("kubelet", mark)))
        if len(exits) > 2 and not now.kubelet:
            raise Failure(f"the kubelet exits: {exits[-1]}")
        if harm := vitals.harm(before, now):
            raise Failure(harm)
        if missing := vitals.missing(before, now):
            if time.monotonic() > deadline:
                raise Failure(f"{missing} after {patience} s" + "".join(f": {line}" for line in exits[-1:]))
            if missing != said:
                log.info("waiting: %s", missing)
            said, since = missing, None
        elif time.monotonic() - (since := since or time.monotonic()) >= steady:
            return
        time.sleep(1)
