"""Cilium's and VPP's objects on a real API server. None of their pods runs."""

import os
import threading
from functools import partial

import pytest

from integration.api import manifests
from integration.api.client import UPGRADES, collection
from monok8s.addons.cilium import node as host
from monok8s.addons.cilium import rules as cilium
from monok8s.addons.vpp import rules as vpp
from monok8s.base import paths
from monok8s.base.errors import Failure
from monok8s.cluster.rules import cni
from monok8s.kube.api import Api
from monok8s.model.nodeconfig import Network, NodeConfig
from monok8s.model.slot import Slot
from monok8s.system.machine import Machine
from monok8s_pulumi.steps import membership
from monok8s_pulumi.workstation import boards
from support.releases import VPP_BOARD, with_images
from tools.programs import conda

SYSTEM = "/apis/apps/v1/namespaces/kube-system"
# Stands in for the one that Cilium's operator makes.
NODE_CONFIGS = manifests.manifest(
    "apiextensions.k8s.io/v1",
    "CustomResourceDefinition",
    cilium.NODE_CONFIG_CRD,
    spec={
        "group": "cilium.io",
        "scope": "Namespaced",
        "names": {"kind": "CiliumNodeConfig", "plural": "ciliumnodeconfigs"},
        "versions": [
            {
                "name": "v2",
                "served": True,
                "storage": True,
                "schema": {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}},
            }
        ],
    },
)


def admit_pod(cluster, workload):
    template, metadata = workload["spec"]["template"], workload["metadata"]
    cluster.create(manifests.manifest("v1", "Pod", metadata["name"], metadata["namespace"], spec=template["spec"]))


@pytest.mark.parametrize("pull", [None, cilium.PINS[-1]], ids=["preloaded", "pulled"])
def test_ciliums_objects_and_pods_are_accepted(cluster, pull):
    cluster.create(cilium.config_map("test"))
    for make in (cilium.operator, cilium.agent):
        for manifest in (objects := make(manifests.ENDPOINT, "test", pull=pull)):
            cluster.create(manifest)
        admit_pod(cluster, objects[-1])


@pytest.mark.parametrize(("node", "ports"), [("w1", ["eth3", "eth4"]), ("w1", []), ("long." * 40 + "name", ["eth3"])])
def test_the_vpp_pod_is_accepted(cluster, node, ports):
    settings = boards.find(VPP_BOARD).board.hardware.vpp
    workload = vpp.daemon_set(node, settings, ports, ["show version"], manager="test", namespace="default")
    cluster.create(workload)
    admit_pod(cluster, workload)


def test_a_control_plane_installs_the_agent_only_once_its_ports_are_set(cluster, request, monkeypatch, tmp_path):
    (tmp_path / "admin.conf").write_text(cluster.servers.kubeconfig())
    monkeypatch.setattr(paths, "ADMIN_CONF", tmp_path / "admin.conf")
    monkeypatch.setattr(paths, "RUN", tmp_path)
    monkeypatch.setattr(host.kubectl, "_COMMON", (f"--cache-dir={tmp_path}",))
    monkeypatch.setenv("PATH", f"{conda.install('kubectl')}{os.pathsep}{os.environ['PATH']}")
    config = NodeConfig(cni_plugin="cilium", network=Network(management_iface="eth2"))
    machine = Machine(config, with_images(board="mono-gateway"), Slot.A, "")
    made = [cilium.config_map("test"), *cilium.operator(("", ""), "test"), *cilium.agent(("", ""), "test")]
    for manifest in made:
        request.addfinalizer(partial(cluster.admin.delete, f"{collection(manifest)}/{manifest['metadata']['name']}"))

    install = threading.Thread(target=host.install, args=(machine,), daemon=True)
    install.start()
    cluster.until(lambda: "cilium-operator" in cluster.admin.list(f"{SYSTEM}/deployments"))
    assert "cilium" not in cluster.admin.list(f"{SYSTEM}/daemonsets")
    cluster.create(NODE_CONFIGS)
    cluster.until(lambda: not install.is_alive())
    configs = cluster.admin.list("/apis/cilium.io/v2/ciliumnodeconfigs")
    assert [config["spec"]["defaults"]["devices"] for _, config in sorted(configs.items())] == ["eth1", "eth2"]

    before = cluster.admin.get(f"{SYSTEM}/daemonsets/cilium")
    host.install(machine)
    assert cluster.admin.get(f"{SYSTEM}/daemonsets/cilium") == before


def add_without_network(cluster, plugin):
    cluster.add("cp1")
    cluster.admin.patch(cluster["cp1"].path, {"metadata": {"labels": {cni.LABEL: plugin}}, "spec": {"taints": []}})
    condition = {"type": "Ready", "status": "False", "message": "container runtime network not ready: no plugin"}
    cluster.admin.patch(f"{cluster['cp1'].path}/status", {"status": {"conditions": [condition]}})


@pytest.mark.parametrize(("plugin", "first"), [("none", True), ("none", False), ("cilium", True), ("cilium", False)])
def test_only_a_worker_that_cilium_should_serve_must_turn_ready(cluster, monkeypatch, plugin, first):
    add_without_network(cluster, plugin)
    monkeypatch.setattr(membership, "_READY_TIME", 0)
    api = Api.of_kubeconfig(cluster.servers.kubeconfig())
    cause = "is not Ready" if (plugin, first) == ("cilium", False) else "has no ready kube-proxy"
    with pytest.raises(Failure, match=cause):
        membership.wait_until_working(api, "cp1", {"kube-proxy"}, first=first)


def test_a_rollout_waits_for_the_users_network_and_then_goes_on(cluster):
    add_without_network(cluster, "none")
    cluster.start_controller()
    cluster.upgrade()
    assert "cp1 waits for a pod network" in cluster.follow().notice
    assert cluster["cp1"].tasks == []

    cluster["cp1"].switch_on()
    cluster.until(lambda: cluster.admin.get(f"{UPGRADES}/monok8s")["status"]["phase"] != "Held")
    cluster.finish()
