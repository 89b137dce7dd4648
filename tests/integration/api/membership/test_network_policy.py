"""The real controller and enforcer, with the agent's own role. A script that keeps its input stands in for nft."""

import json

import pytest

from integration.api import manifests, waiting
from integration.api.client import NODES, ROUTE_TABLE
from integration.api.manifests import V33
from monok8s.base import files, paths
from monok8s.kube.api import Api
from monok8s.model import names
from monok8s.networkpolicy.enforcer import Enforcer
from monok8s.networkpolicy.host import Host
from monok8s.networkpolicy.rules import ruleset
from monok8s_pulumi.config import ClusterConfig
from monok8s_pulumi.preview import policies


def upgraded(cluster, node, release=V33):
    cluster.admin.patch(f"{NODES}/{node}", {"metadata": {"annotations": {names.AUTHENTICATES_ANNOTATION: release}}})


@pytest.fixture
def table(cluster, tmp_path):
    cluster.start("cp1", "w1")
    upgraded(cluster, "w1", "earlier")
    file = tmp_path / "table"
    host = Host(tmp_path, ("sh", "-c", '[ "$1" != --file=- ] || { cat >"$0.new" && mv "$0.new" "$0"; }', str(file)))
    enforcer = Enforcer(Api.of_kubeconfig(cluster.servers.kubeconfig(cluster.token(manifests.AGENT, "w1"))), "w1", host)
    loop = waiting.Loop(enforcer.turn, lambda: False, enforcer.close)
    cluster.until(file.exists)
    yield file.read_text
    loop.stop()
    assert not loop.crash


def attach(root, address, pod):
    given = {"NAMESPACE": "default", "NAME": pod["metadata"]["name"], "UID": pod["metadata"]["uid"]}
    files.write(root / f"run/cni/networks/monok8s/{address}", "sandbox\r\neth0")
    result = {"cniArgs": [[f"K8S_POD_{key}", value] for key, value in given.items()]}
    files.write(root / "var/lib/cni/results/monok8s-sandbox-eth0", json.dumps(result))


def test_it_begins_once_the_last_node_is_upgraded_and_follows_the_policies(cluster, table, tmp_path):
    spec = {"podSelector": {}, "ingress": [{"ports": [{"port": 8080}]}]}
    policy = cluster.create(manifests.manifest("networking.k8s.io/v1", "NetworkPolicy", "shut", "default", spec=spec))
    attach(tmp_path, "10.0.2.7", cluster.admin.get(cluster.run(manifests.pod("web", "w1"))))
    upgraded(cluster, "cp1")
    cluster.let_run()
    assert (table(), "networkPolicy" in cluster.admin.get(ROUTE_TABLE)["data"]) == (ruleset.OPEN, False)
    api = Api.of_kubeconfig(cluster.servers.kubeconfig())
    assert "begin to count once w1 has been upgraded: default/shut" in policies.notice(
        api, ClusterConfig(), api.nodes()
    )

    upgraded(cluster, "w1")
    cluster.until(lambda: "ip daddr { 10.0.2.7/32 } meta l4proto tcp th dport 8080 accept" in table())
    marker = tmp_path / paths.HAS_POLICIES.relative_to("/")
    assert marker.exists() and policies.notice(api, ClusterConfig(), api.nodes()) == ""

    upgraded(cluster, "cp1", "fell back")
    cluster.let_run()
    assert cluster.admin.get(ROUTE_TABLE)["data"]["networkPolicy"] == "enforced"
    cluster.admin.delete(policy)
    cluster.until(lambda: table() == ruleset.OPEN and not marker.exists())
