"""The gate's look at kube-scheduler and kube-controller-manager: a probe on loopback, and a Lease in fake time."""

import json
import socket
import threading
from datetime import UTC, datetime, timedelta
from http.server import BaseHTTPRequestHandler, HTTPServer
from types import SimpleNamespace

import pytest

from monok8s.base import files, paths
from monok8s.cluster import apiserver
from monok8s.hardware import clock
from monok8s.kube.api import ApiFailure
from monok8s.upgrade.host import components
from unit.node.rig import move_paths

BOOT = datetime(2030, 1, 1, tzinfo=UTC)
NAME = "kube-controller-manager"
LEASE_DURATION = 15


class _Probe(BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200 if self.server.runs() and self.path == "/healthz" else 500)
        self.end_headers()

    def log_message(self, *_):
        pass


class Component:
    """Elects as client-go does. `life` is how long each run lasts once it leads."""

    def __init__(self, port):
        self.port, self.now, self.life, self.leads, self.released = port, 0.0, None, False, False
        self.runs, self.refuses = lambda: True, False
        self.lease = self.held_by(f"{socket.gethostname()}_last-boot", -900, -20)
        self.started, self.led_since, self.other_leads = 0.0, 0.0, False

    @staticmethod
    def held_by(holder, acquired, renewed):
        acquired, renewed = ((BOOT + timedelta(seconds=each)).isoformat() for each in (acquired, renewed))
        return {"holderIdentity": holder, "acquireTime": acquired, "renewTime": renewed}

    def read(self, path):
        if self.refuses:
            raise ApiFailure("forbidden", 403)
        spec = self.lease if path.endswith(NAME) else self.held_by("elsewhere_1", -900, self.now)
        return {"metadata": {"resourceVersion": "1"}, "spec": spec}

    def patch(self, path, patch):
        assert path.endswith(NAME) and patch["metadata"] == {"resourceVersion": "1"}
        self.lease, self.released = self.lease | patch["spec"], True

    def tick(self):
        self.now += 0.5
        if self.other_leads:
            self.lease = self.held_by("elsewhere_1", -900, self.now)
        elif not self.leads and (not self.lease["holderIdentity"] or self.now - self.started > LEASE_DURATION):
            self.leads, self.led_since = True, self.now
        if self.leads:
            self.lease = self.held_by(f"{socket.gethostname()}_{self.started}", self.led_since, self.now)
            # It starts again so soon that no probe fails.
            if self.life and self.now - self.led_since >= self.life:
                self.leads, self.started = False, self.now

    def begin(self, flags=()):
        probe = {"httpGet": {"host": "127.0.0.1", "port": "probe-port", "path": "/healthz", "scheme": "HTTP"}}
        ports = [{"name": "probe-port", "containerPort": self.port}]
        for name in components.NAMES:
            container = {"command": [name, *flags]} | ({"ports": ports, "livenessProbe": probe} if name == NAME else {})
            files.write(paths.MANIFESTS / f"{name}.yaml", json.dumps({"spec": {"containers": [container]}}))
        return components.Watch(None)

    def watch(self, flags=(), seconds=90):
        """What the gate still misses after that time, or None as soon as it passes."""
        watch = self.begin(flags)
        while (missing := watch.missing(NAME)) and self.now < seconds:
            self.tick()
        return missing


@pytest.fixture
def component(monkeypatch, tmp_path):
    move_paths(monkeypatch, tmp_path)
    with HTTPServer(("127.0.0.1", 0), _Probe) as server:
        found = Component(server.server_port)
        server.runs = lambda: found.runs()
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        monkeypatch.setattr(components, "time", SimpleNamespace(monotonic=lambda: found.now))
        monkeypatch.setattr(clock, "boot_time", lambda: BOOT)
        monkeypatch.setattr(apiserver, "own", str)
        monkeypatch.setattr(components, "Api", lambda _: found)
        yield found
        server.shutdown()


def test_one_that_stays_the_leader_passes_without_waiting_out_the_last_boots_lease(component):
    assert component.watch() is None
    assert component.released and 6 <= component.now < LEASE_DURATION


def test_the_last_boots_lease_is_released_as_soon_as_a_starting_api_server_allows_it(component):
    watch, component.refuses = component.begin(), True
    watch.release_stale_leases()
    assert not component.released
    component.refuses = False
    watch.release_stale_leases()
    assert component.released


def test_a_standby_passes_and_leaves_the_leaders_lease_alone(component):
    component.other_leads, component.lease = True, component.held_by("elsewhere_1", -900, -1)
    assert (component.watch(), component.released) == (None, False)


def test_one_that_does_not_start_holds_the_gate(component):
    component.runs = lambda: False
    assert component.watch(seconds=20) == "it does not answer its health check"


def test_a_standby_that_answers_for_a_moment_at_each_start_holds_the_gate(component):
    component.other_leads, component.runs = True, lambda: component.now % 10 < 4
    assert component.watch(seconds=40)


def test_one_that_exits_whenever_it_leads_holds_the_gate(component):
    component.life = 3
    assert component.watch() == "no instance has stayed the leader"


def test_one_that_elects_no_leader_needs_no_lease(component):
    component.life = 3
    assert (component.watch(["--leader-elect=false"]), component.released) == (None, False)
