"""CoreDNS keeps serving through a rollout, and a kube-proxy that the user has deleted stays away."""

import os
from types import SimpleNamespace

import pytest

from integration.api import manifests
from integration.api.manifests import DNS_IMAGE, PROXY_IMAGE, V33, V34
from monok8s.base import files, paths
from monok8s.cluster import kubeadm
from monok8s.cluster.rules.membership import Membership
from monok8s.upgrade import coredns
from monok8s.upgrade.rules.reporting import Task
from tools.programs import conda

SYSTEM = "/apis/apps/v1/namespaces/kube-system"
COREDNS, PODS = f"{SYSTEM}/deployments/coredns", "/api/v1/namespaces/kube-system/pods"


def scale(admin, replicas):
    generation = admin.patch(COREDNS, {"spec": {"replicas": replicas}})["metadata"]["generation"]
    counts = dict.fromkeys(("replicas", "updatedReplicas", "availableReplicas", "readyReplicas"), replicas)
    admin.patch(f"{COREDNS}/status", {"status": counts | {"observedGeneration": generation}})


class Pods:
    """The test plays CoreDNS's ReplicaSet, the scheduler and the kubelets."""

    def __init__(self, cluster):
        self.cluster, self.admin = cluster, cluster.admin

    def add(self, name, node, *, ready=True):
        pod = manifests.pod(name, node)
        pod["metadata"] |= {"namespace": "kube-system", "labels": {"app": "coredns"}}
        self.cluster.create(pod)
        self.set_ready(name, ready)

    def set_ready(self, name, ready):
        self.admin.patch(f"{PODS}/{name}/status", manifests.status("Pod", healthy=ready))

    def evicted(self):
        return [name for name, pod in self.admin.list(PODS).items() if "deletionTimestamp" in pod["metadata"]]

    def end_one(self):
        self.cluster.until(self.evicted)
        self.cluster.let_run(turns=10)
        (name,) = self.evicted()
        self.admin.delete(f"{PODS}/{name}")


@pytest.fixture
def pods(cluster):
    cluster.create(manifests.manifest("v1", "ServiceAccount", "default", "kube-system"))
    scale(cluster.admin, 2)
    yield Pods(cluster)
    scale(cluster.admin, 1)


@pytest.fixture
def both_on_w1(cluster, pods):
    cluster.add("cp1", release=V34)
    cluster.start("w1")
    pods.add("a", "w1")
    pods.add("b", "w1")
    cluster.upgrade()
    pods.end_one()
    cluster.says("RollingOut", "Draining", containing="no other pod of CoreDNS is ready")


def test_one_pod_of_coredns_always_serves_and_they_end_on_two_nodes(cluster, pods, both_on_w1):
    pods.add("c", "cp1", ready=False)
    cluster.let_run(turns=20)
    assert (pods.evicted(), cluster.boots()) == ([], {})
    pods.set_ready("c", True)
    cluster.until(pods.evicted)
    pods.add("d", "cp1")
    pods.end_one()

    pods.end_one()
    assert cluster.boots() == {"w1": [V34]}
    pods.add("e", "w1", ready=False)
    cluster.let_run()
    cluster.says("RollingOut", "Addons", containing=coredns.MESSAGE)
    pods.set_ready("e", True)
    cluster.finish()
    assert pods.evicted() == []


def test_the_last_pod_of_coredns_stays_if_no_other_node_takes_one(cluster, pods, both_on_w1):
    pods.add("c", "", ready=False)
    stuck = {"type": "PodScheduled", "status": "False", "reason": "Unschedulable"}
    cluster.admin.patch(f"{PODS}/c/status", {"status": {"phase": "Pending", "conditions": [stuck]}})
    cluster.finish()
    assert pods.evicted() == []


def test_the_spread_gives_up_where_the_scheduler_keeps_choosing_one_node(cluster, pods):
    cluster.start("cp1", "w1", release=V34)
    pods.add("a", "w1")
    pods.add("b", "w1")
    cluster.upgrade()
    for name in "cde":
        pods.end_one()
        pods.add(name, "w1")
    cluster.finish()
    assert pods.evicted() == []


def test_a_deleted_kube_proxy_stays_away(cluster, monkeypatch, tmp_path, request):
    def put_back():
        cluster.admin.delete(f"{SYSTEM}/daemonsets/kube-proxy")
        path = cluster.admin.create(manifests.workload("DaemonSet", "kube-proxy", "kube-system", PROXY_IMAGE))
        cluster.admin.patch(f"{path}/status", manifests.status("DaemonSet", healthy=True))
        containers = [{"name": "main", "image": DNS_IMAGE}]
        cluster.admin.patch(COREDNS, {"spec": {"template": {"spec": {"containers": containers}}}})
        scale(cluster.admin, 1)

    request.addfinalizer(put_back)
    cluster.admin.delete(f"{SYSTEM}/daemonsets/kube-proxy")
    containers = [{"name": "coredns", "image": DNS_IMAGE}]
    cluster.admin.patch(COREDNS, {"spec": {"template": {"spec": {"containers": containers}}}})
    for name in ("ADMIN_CONF", "MEMBERSHIP"):
        monkeypatch.setattr(paths, name, tmp_path / name)
    files.write(paths.ADMIN_CONF, cluster.servers.kubeconfig())
    files.save(paths.MEMBERSHIP, Membership(role="control-plane", node_name="cp1", addons_release=V33))
    monkeypatch.setattr(kubeadm.kubectl, "_COMMON", (f"--cache-dir={tmp_path}",))
    monkeypatch.setenv("PATH", f"{conda.install('kubectl')}{os.pathsep}{os.environ['PATH']}")
    ran = []
    monkeypatch.setattr(kubeadm, "_kubeadm_as_node", lambda _, *arguments: ran.append(arguments))
    monkeypatch.setattr(kubeadm.os, "sync", lambda: None)

    cluster.start("cp1")
    cluster["cp1"].holds = lambda what: what == Task.ADDONS
    cluster.upgrade()
    cluster.until(lambda: cluster.step("cp1") == "Addons")
    release = SimpleNamespace(id=V34, images={"coredns": SimpleNamespace(name="localhost/coredns:new")})
    kubeadm.move_addons(SimpleNamespace(release=release))
    scale(cluster.admin, 1)
    cluster["cp1"].holds = lambda what: False
    cluster.finish()
    assert (ran, cluster.admin.list(f"{SYSTEM}/daemonsets")) == ([], {})
    assert cluster.admin.get(COREDNS)["spec"]["template"]["spec"]["containers"][0]["image"].endswith(":new")
    assert cluster["cp1"].tasks[0][1].keep_images == (DNS_IMAGE,)
