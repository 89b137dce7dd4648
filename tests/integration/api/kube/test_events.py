"""Agents and controller in their real loop, with timers so long that only events can move them."""

import json

import pytest

from integration.api import manifests, waiting
from integration.api.client import LEASES, NODES, ROUTE_TABLE
from integration.api.cluster import WRITES
from integration.api.manifests import V33, V34
from integration.api.simulated import Device, Running, node
from monok8s.cluster import routes
from monok8s.kube import lease, loop
from monok8s.kube.api import Api
from monok8s.model import names
from monok8s.upgrade.controller import Controller
from monok8s.upgrade.rules import working_set


class Site:
    def __init__(self, cluster):
        self.cluster, self.devices, self.controller = cluster, {}, None

    def add(self, *nodes):
        cluster = self.cluster
        for name in nodes:
            cluster.admin.create(node(name, len(self.devices) + 1, V33))
            config = cluster.servers.kubeconfig(cluster.token(manifests.AGENT, name))
            self.devices[name] = Device(cluster.admin, name, V33, config)

    def start_controller(self):
        config = self.cluster.servers.kubeconfig(self.cluster.token(manifests.CONTROLLER, None))
        self.controller = Running(Controller(Api.of_kubeconfig(config), "the-same-pod"))

    def routes_reach(self, count):
        waiting.until(lambda: all(len(device.routes or ()) == count for device in self.devices.values()))


@pytest.fixture
def site(cluster, monkeypatch):
    for pause in ("BUSY", "IDLE", "QUIET"):
        monkeypatch.setattr(loop, pause, 10 * waiting.LIMIT)
    site = Site(cluster)
    yield site
    for running in (site.controller, *(device.agent for device in site.devices.values())):
        if running:
            running.stop()


def test_events_alone_carry_a_rollout_through_a_drain(site, cluster):
    site.add("cp1", "w1")
    site.start_controller()
    web = cluster.create(manifests.pod("web", "cp1"))
    cluster.admin.patch(f"{web}/status", manifests.status("Pod", healthy=True))
    cluster.upgrade()
    cluster.says("RollingOut", "Draining", containing="default/web: it is still ending")
    cluster.reports("cp1", "Draining")
    cluster.admin.delete(web)
    cluster.says("Succeeded", "Complete")
    assert {device.host.release for device in site.devices.values()} == {V34}
    assert not cluster.cordoned()
    watched = {(r.resource, r.name) for r in cluster.requests() if (r.account, r.verb) == ("monok8s-agent", "watch")}
    assert watched == {("osupgradeprogresses", "cp1"), ("osupgradeprogresses", "w1"), ("configmaps", names.ROUTE_TABLE)}


def test_a_rollout_reaches_the_workers_that_it_did_not_look_at_first(site, cluster, monkeypatch):
    monkeypatch.setattr(working_set, "AHEAD", 1)
    site.add("cp1", *(f"w{number}" for number in range(1, 10)))
    site.start_controller()
    cluster.upgrade(maxUnavailable=2)
    cluster.says("Succeeded", "Complete")
    assert {device.host.release for device in site.devices.values()} == {V34}
    assert not cluster.cordoned()


def test_they_go_on_after_the_api_server_has_been_away(site, cluster):
    site.add("cp1")
    site.start_controller()
    cluster.upgrade(paused=True)
    cluster.says("Held", "Paused")
    # A server that has just started refuses until it has read the roles.
    cluster.expects_refusals = True
    cluster.servers.stop("kube-apiserver")
    cluster.servers.start_api_server()
    cluster.change(paused=False)
    cluster.says("Succeeded", "Complete")


def test_a_controller_that_starts_again_does_not_wait_out_its_own_lease(site, cluster, monkeypatch):
    monkeypatch.setattr(lease, "DURATION", 10 * waiting.LIMIT)
    site.start_controller()
    cluster.until(cluster.leader)
    site.controller.stop()
    site.start_controller()
    cluster.upgrade()
    cluster.says("Pending", "NoNodes")


def test_a_controller_that_has_rested_writes_nothing_once_another_holds_the_lease(cluster, monkeypatch):
    monkeypatch.setattr(lease, "_RENEW_EVERY", 0)
    controller = cluster.start("cp1")
    cluster.let_run(controller, turns=10)
    spec = {"holderIdentity": "another", "leaseDurationSeconds": 10 * waiting.LIMIT}
    cluster.admin.patch(f"{LEASES}/{names.CONTROLLER_LEASE}", {"spec": spec})
    before = len(cluster.requests())
    cluster.upgrade()
    cluster.until(lambda: sum(request.resource == "leases" for request in cluster.requests()[before:]) > 2)
    assert [request for request in cluster.requests()[before:] if request.verb in WRITES] == []


def test_routes_follow_the_nodes_and_no_agent_lists_them(site, cluster):
    site.start_controller()
    for number, name in enumerate(("cp1", "w1"), 1):
        cluster.admin.create(node(name, number, V33))
    cluster.until(lambda: "w1" in cluster.admin.http.get(ROUTE_TABLE).text)
    config = cluster.servers.kubeconfig(cluster.token(manifests.AGENT, "cp1"))
    device = site.devices["cp1"] = Device(cluster.admin, "cp1", V33, config)
    site.routes_reach(1)
    cluster.admin.create(node("w2", 3, V33))
    cluster.admin.delete(f"{NODES}/w1")
    cluster.until(lambda: device.routes == {"10.0.3.0/24": "127.0.0.3"})
    assert not [r for r in cluster.requests() if (r.account, r.resource) == ("monok8s-agent", "nodes")]


@pytest.mark.parametrize("table", [None, "not JSON", json.dumps({"format": 1, "nodes": {"cp1": ["", ""]}})])
def test_with_no_controller_to_keep_the_table_agents_find_their_routes(cluster, monkeypatch, table):
    for pause in ("_CHECK_EVERY", "_POLL_EVERY"):
        monkeypatch.setattr(routes, pause, (waiting.PAUSE, 0))
    if table:
        data = {"routes.json": table}
        cluster.create(manifests.manifest("v1", "ConfigMap", names.ROUTE_TABLE, names.NAMESPACE, data=data))
    cluster.add("cp1")
    cluster.let_run()
    cluster.add("w1")
    cluster.until(lambda: cluster["cp1"].routes == {"10.244.2.0/24": "127.0.0.2"})
