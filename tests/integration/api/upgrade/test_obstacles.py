"""The preview's checks, held against what the real programs then do."""

import subprocess

import pytest

import tools.testing.servers
from integration.api import manifests
from integration.api.servers import Servers
from monok8s.kube.api import Api
from monok8s.model import minors
from monok8s.model.versions import Version
from monok8s_pulumi.kube import budgets
from monok8s_pulumi.preview import removals


@pytest.mark.parametrize(
    ("spec", "owner", "ready", "words"),
    [
        ({"minAvailable": 2}, "ReplicaSet", (True, True), "it needs all 2 of its pods"),
        ({"minAvailable": 1}, "ReplicaSet", (True, False), "it needs 1 ready pods, and has 1"),
        ({"minAvailable": 1}, "ReplicaSet", (False, False), "it needs 1 ready pods, and has 0"),
        ({"minAvailable": 1}, "ReplicaSet", (True, True), None),
        ({"minAvailable": 1}, "ReplicaSet", (False, True), None),
        ({"minAvailable": 2, "unhealthyPodEvictionPolicy": "AlwaysAllow"}, "ReplicaSet", (False, True), None),
        ({"minAvailable": 2}, "DaemonSet", (True, True), None),
    ],
)
def test_a_budget_is_named_if_it_holds_up_the_drain(cluster, spec, owner, ready, words):
    cluster.servers.start_disruption_controller()
    cluster.add("cp1", "w1")
    for node, healthy in zip(("w1", "cp1"), ready, strict=True):
        pod = manifests.pod(f"db-{node}", node, owner)
        pod["metadata"]["labels"] = {"app": "db"}
        cluster.run(pod, healthy=healthy)
    spec = spec | {"selector": {"matchExpressions": [{"key": "app", "operator": "In", "values": ["db"]}]}}
    budget = cluster.create(manifests.manifest("policy/v1", "PodDisruptionBudget", "db", "default", spec=spec))
    counted = {"expectedPods": 2, "currentHealthy": sum(ready)}
    cluster.until(lambda: counted.items() <= cluster.admin.get(budget)["status"].items())

    api = Api.of_kubeconfig(cluster.servers.kubeconfig())
    said = list(budgets.of_drains(api, {"w1"}))
    assert list(budgets.of_drains(api, {"w2"})) == []
    eviction = manifests.manifest("policy/v1", "Eviction", "db-w1", "default")
    answer = cluster.admin.http.post("/api/v1/namespaces/default/pods/db-w1/eviction?dryRun=All", json=eviction)
    assert (answer.status_code == 429 and owner != "DaemonSet") == bool(words) == bool(said)
    assert not words or f"default/db would halt the drain of w1: {words}" in said[0]


def test_an_api_counts_from_its_first_use_and_for_the_minor_that_removes_it(servers, tmp_path):
    own = Servers(tmp_path)

    def found(version):
        with own.client() as client:
            return list(removals.apis("cp1", client.http.get("/metrics").text, Version.parse(version)))

    try:
        own.start("--runtime-config=networking.k8s.io/v1beta1=true")
        assert found("1.37.0") == []
        with own.client() as client:
            # The second is deprecated, and no minor removes it.
            for path in ("/apis/networking.k8s.io/v1beta1/ipaddresses", "/api/v1/componentstatuses"):
                client.get(path)
        assert found("1.36.8") == []
        (said,) = found("1.37.0")
        assert said.startswith("1.37 removes the API networking.k8s.io/v1beta1 ipaddresses, which a client has used")
    finally:
        own.stop()


@pytest.mark.parametrize(
    ("name", "value", "refused"),
    [
        ("cloud-provider", "external", True),
        ("feature-gates", "WatchList=true, WatchBookmark=true", True),
        ("feature-gates", "kube:APIServerTracing=F", True),
        ("feature-gates", "APIServerTracing=1,WatchList=false", False),
        ("profiling", "false", False),
    ],
)
def test_a_flag_is_refused_if_the_api_server_exits_on_it(servers, name, value, refused):
    def run(*flags):
        command = [tools.testing.servers.program("kube-apiserver"), *flags]
        return subprocess.run(command, capture_output=True, text=True)

    version = Version.parse(run("--version").stdout.split()[-1])
    configuration = {"apiServer": {"extraArgs": [{"name": name, "value": value}]}}
    assert bool(list(removals.settings(configuration, {}, minors.ALL[0].patch, version))) == refused
    assert bool(run(f"--{name}={value}", "--version").returncode) == refused
