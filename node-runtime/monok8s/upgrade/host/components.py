"""A check of the trial's gate: this node's kube-scheduler and kube-controller-manager stay up and have a leader."""

import json
import socket
import time
from datetime import datetime
from http import HTTPStatus

import yaml

from monok8s.base import http, paths
from monok8s.base.errors import Failure
from monok8s.hardware import clock
from monok8s.kube import kubectl
from monok8s.model.nodes import Object

NAMES = ("kube-scheduler", "kube-controller-manager")
# One that keeps exiting answers for a moment each time, and most of its faults show only once it leads.
_STEADY_FOR = 6
_CHECK_EVERY = 0.5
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
    def __init__(self, name: str) -> None:
        self._name = name
        self._container = yaml.safe_load((paths.MANIFESTS / f"{name}.yaml").read_bytes())["spec"]["containers"][0]
        self._elects = not any(flag.startswith(_OWN_ELECTION) for flag in self._container.get("command", ()))
        self._up_since: float | None = None
        self._first_renewal: str | None = None
        self._has_leader, self._lease_due = False, 0.0

    def _release(self, lease: Object) -> None:
        patch = {"metadata": {"resourceVersion": lease["metadata"]["resourceVersion"]}, "spec": {"holderIdentity": ""}}
        kubectl.as_admin(
            "patch", "lease", self._name, "--namespace=kube-system", "--type=merge", f"--patch={json.dumps(patch)}"
        )

    def _read_lease(self) -> None:
        self._lease_due = time.monotonic() + 4 * _CHECK_EVERY
        path = f"/apis/coordination.k8s.io/v1/namespaces/kube-system/leases/{self._name}"
        try:
            lease = json.loads(kubectl.as_admin("get", "--raw", path))
            spec = lease["spec"]
            renewed = datetime.fromisoformat(spec["renewTime"])
            # Its holder ended with the last boot, and the next would wait 15 s for it to expire.
            if spec.get("holderIdentity", "").startswith(f"{socket.gethostname()}_") and renewed < clock.boot_time():
                self._release(lease)
            held = renewed - datetime.fromisoformat(spec["acquireTime"])
        except (Failure, KeyError):
            return
        # The first sight may be of the last boot's. The holder's times are compared only with each other.
        self._first_renewal = self._first_renewal or spec["renewTime"]
        self._has_leader = spec["renewTime"] != self._first_renewal and held.total_seconds() >= _STEADY_FOR

    def missing(self) -> str | None:
        if not _answers(self._container):
            self._up_since, self._first_renewal, self._has_leader = None, None, False
            return "it does not answer its health check"
        self._up_since = time.monotonic() if self._up_since is None else self._up_since
        if self._elects and not self._has_leader and time.monotonic() >= self._lease_due:
            self._read_lease()
        if self._elects and not self._has_leader:
            return "no instance has stayed the leader"
        return None if time.monotonic() - self._up_since >= _STEADY_FOR else "it has only just started"


class Watch:
    """Checks both components on each call, so that their waiting times overlap."""

    def __init__(self) -> None:
        self._components = {name: _Component(name) for name in NAMES}
        self._missing: dict[str, str | None] = {}
        self._due = 0.0

    def missing(self, name: str) -> str | None:
        if time.monotonic() >= self._due:
            self._missing = {each: component.missing() for each, component in self._components.items()}
            self._due = time.monotonic() + _CHECK_EVERY
        return self._missing[name]
