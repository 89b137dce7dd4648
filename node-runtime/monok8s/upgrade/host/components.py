"""A check of the trial's gate: this node's kube-scheduler and kube-controller-manager stay up and have a leader."""

import socket
import time
from collections.abc import Callable
from contextlib import suppress
from datetime import datetime
from functools import cache
from http import HTTPStatus

import yaml

from monok8s.base import http, paths
from monok8s.base.errors import Failure
from monok8s.cluster import apiserver
from monok8s.hardware import clock
from monok8s.kube.api import Api
from monok8s.model.nodes import Object
from monok8s.system.machine import Machine

NAMES = ("kube-scheduler", "kube-controller-manager")
# One that keeps exiting answers for a moment each time, and most of its faults show only once it leads.
_STEADY_FOR = 6
_CHECK_EVERY = 0.25
# With these flags it may have no Lease, or one of another name.
_OWN_ELECTION = ("--leader-elect=false", "--leader-elect-resource", "--config")


def _answers(container: Object) -> bool:
    """Whether the container passes its own liveness probe, which follows any flags that a user has given it."""
    if not (probe := container.get("livenessProbe", {}).get("httpGet")):
        return True
    named = {port.get("name"): port["containerPort"] for port in container.get("ports", ())}
    host, port = probe.get("host", "127.0.0.1"), named.get(probe["port"], probe["port"])
    # It signs its own certificate, and nothing is sent.
    tls = http.unverified() if probe.get("scheme") == "HTTPS" else None
    try:
        return http.ask(host, port, probe.get("path", "/"), timeout=5, tls=tls).status == HTTPStatus.OK
    except http.FAULTS:
        return False


class _Component:
    def __init__(self, api: Callable[[], Api], name: str) -> None:
        self._api, self._name = api, name
        self._container = yaml.safe_load((paths.MANIFESTS / f"{name}.yaml").read_bytes())["spec"]["containers"][0]
        self.elects = not any(flag.startswith(_OWN_ELECTION) for flag in self._container.get("command", ()))
        self._up_since: float | None = None
        self._first_renewal: str | None = None
        self._has_leader = False

    def lease(self) -> Object:
        """Releases one whose holder ended with the last boot, since the next would wait 15 s for it to expire."""
        api = self._api()
        path = f"/apis/coordination.k8s.io/v1/namespaces/kube-system/leases/{self._name}"
        lease = api.read(path)
        spec: Object = lease["spec"]
        is_own = spec.get("holderIdentity", "").startswith(f"{socket.gethostname()}_")
        if is_own and datetime.fromisoformat(spec["renewTime"]) < clock.boot_time():
            version = lease["metadata"]["resourceVersion"]
            api.patch(path, {"metadata": {"resourceVersion": version}, "spec": {"holderIdentity": ""}})
        return spec

    def _check_leader(self) -> None:
        try:
            spec = self.lease()
            held = datetime.fromisoformat(spec["renewTime"]) - datetime.fromisoformat(spec["acquireTime"])
        except (Failure, OSError, KeyError):
            return
        # The first sight may be of the last boot's. The holder's times are compared only with each other.
        self._first_renewal = self._first_renewal or spec["renewTime"]
        self._has_leader = spec["renewTime"] != self._first_renewal and held.total_seconds() >= _STEADY_FOR

    def missing(self) -> str | None:
        if not _answers(self._container):
            self._up_since, self._first_renewal, self._has_leader = None, None, False
            return "it does not answer its health check"
        self._up_since = time.monotonic() if self._up_since is None else self._up_since
        if self.elects and not self._has_leader:
            self._check_leader()
        if self.elects and not self._has_leader:
            return "no instance has stayed the leader"
        return None if time.monotonic() - self._up_since >= _STEADY_FOR else "it has only just started"


class Watch:
    """Checks both components on each call, so that their waiting times overlap."""

    def __init__(self, machine: Machine) -> None:
        api = cache(lambda: Api(apiserver.own(machine)))
        self._components = {name: _Component(api, name) for name in NAMES}
        self._unseen = [component for component in self._components.values() if component.elects]
        self._missing: dict[str, str | None] = {}
        self._due = 0.0

    def release_stale_leases(self) -> None:
        """For while the API server starts. It answers seconds before it is ready, and the elections can begin then."""
        with suppress(Failure, OSError, KeyError):
            while self._unseen:
                self._unseen[-1].lease()
                self._unseen.pop()

    def missing(self, name: str) -> str | None:
        if time.monotonic() >= self._due:
            self._missing = {each: component.missing() for each, component in self._components.items()}
            self._due = time.monotonic() + _CHECK_EVERY
        return self._missing[name]
