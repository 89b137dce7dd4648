"""What a rollout must keep working: DNS, a lone node's pods and its scheduler. And kubelets' serving certificates."""

import json
import re
import threading
from contextlib import contextmanager

import pytest
import yaml

from support.lab.cluster import apply, cordoned, eventually_runs
from support.lab.workstation import IMAGE, eventually, is_ready

pytestmark = pytest.mark.full
SYSTEM = "--namespace=kube-system"
COREDNS = ("pods", SYSTEM, "--selector=k8s-app=kube-dns")


def dns_nodes(cluster):
    """The node of each pod that serves. None while the API is unavailable."""
    if not (found := cluster.get(*COREDNS)):
        return None
    serving = (pod for pod in found["items"] if is_ready(pod) and "deletionTimestamp" not in pod["metadata"])
    return sorted(pod["spec"]["nodeName"] for pod in serving)


@contextmanager
def sampling(look):
    samples, stop = [], threading.Event()

    def sample():
        while not stop.wait(0.5):
            samples.append(look())

    thread = threading.Thread(target=sample)
    thread.start()
    try:
        yield samples
    finally:
        stop.set()
        thread.join()


def test_one_pod_of_coredns_always_serves_and_they_end_on_two_nodes(cluster):
    cluster.run("kubectl", "cordon", "cp1")
    cluster.run("kubectl", "delete", *COREDNS, "--field-selector=spec.nodeName=cp1")
    eventually(lambda: dns_nodes(cluster) == ["w1", "w1"], "both pods of CoreDNS are on w1")
    cluster.run("kubectl", "uncordon", "cp1")

    cluster.configure(version="1.34.3")
    with sampling(lambda: dns_nodes(cluster)) as samples:
        cluster.up()
    assert ["cp1", "cp1"] in samples and [] not in samples
    assert dns_nodes(cluster) == ["cp1", "w1"]


def set_scheduler(cluster, settings):
    stored = cluster.get("configmap", "kubeadm-config", SYSTEM)["data"]["ClusterConfiguration"]
    patch = {"data": {"ClusterConfiguration": yaml.safe_dump(yaml.safe_load(stored) | {"scheduler": settings})}}
    cluster.run("kubectl", "patch", "configmap", "kubeadm-config", SYSTEM, f"--patch={json.dumps(patch)}")


def run_database(cluster):
    """With a budget that allows no disruption. Returns its pod's name."""
    labels = {"app": "db"}
    container = {"name": "db", "image": IMAGE, "command": ["busybox", "sleep", "inf"]}
    template = {"metadata": {"labels": labels}, "spec": {"terminationGracePeriodSeconds": 1, "containers": [container]}}
    common = {"selector": {"matchLabels": labels}}
    for version, kind, spec in (
        ("apps/v1", "Deployment", {"template": template}),
        ("policy/v1", "PodDisruptionBudget", {"minAvailable": 1}),
    ):
        apply(cluster, {"apiVersion": version, "kind": kind, "metadata": {"name": "db"}, "spec": common | spec})
    eventually(lambda: cluster.get("pdb", "db")["status"].get("currentHealthy") == 1, "the budget has its pod")
    return cluster.get("pods", "--selector=app=db")["items"][0]["metadata"]["name"]


def test_a_lone_node_rolls_back_from_a_scheduler_that_exits_and_is_never_drained(lone_cluster):
    cluster, pod = lone_cluster, run_database(lone_cluster)
    set_scheduler(cluster, {"extraArgs": [{"name": "no-such-flag", "value": "1"}]})
    cluster.set_trial_deadline("cp1", 100)
    cluster.configure(version="1.34.3")
    output = cluster.up(fails=True)
    assert "default/db" in output
    assert re.search(r"the trial boot was rolled back; .*waiting for kube-scheduler: it does not answer", output)
    eventually_runs(cluster, "v1.33.4", cp1="A")

    set_scheduler(cluster, {})
    cluster.set_trial_deadline("cp1", 180)
    cluster.run("monok8s", "retry")
    cluster.up()
    eventually_runs(cluster, "v1.34.3", cp1="B")
    eventually(lambda: is_ready(cluster.get("pod", pod)), "the same pod runs again")
    assert cordoned(cluster) == []
