"""A second stack brings a worker to the first one's cluster. The tests run in this order."""

import json
import re
import time
from pathlib import Path

import pytest

from support.lab.cluster import boot_ids, cordoned, progress, rollout
from support.lab.workstation import eventually, is_ready, lab

pytestmark = pytest.mark.full
OLD, NEW = "1.33.4", "1.34.3"
DEVICES = {"cp1": None, "w1": None, "guest": {"role": "worker", "board": "lab"}}
CANNOT_UPGRADE = "with joinToken alone this stack cannot upgrade"


@pytest.fixture(scope="module")
def host(tmp_path_factory):
    yield from lab(tmp_path_factory, "host", NEW)


@pytest.fixture(scope="module")
def workstation(tmp_path_factory, host):
    yield from lab(tmp_path_factory, "guest", OLD)


def invitation(host, *variables):
    command = host.run("env", *variables, "monok8s", "join-token")
    return re.fullmatch(r"kubeadm join (\S+) --token (\S+) --discovery-token-ca-cert-hash (\S+)\n", command).groups()


def set_secret(workstation, key, value):
    workstation.run("pulumi", "config", "set", "--secret", key, stdin=value)


def give(workstation, endpoint, token, ca_hash):
    workstation.configure(join={"endpoint": endpoint, "caCertHash": ca_hash})
    set_secret(workstation, "joinToken", token)


def give_kubeconfig(workstation, host):
    set_secret(workstation, "joinKubeconfig", Path(host.environment["KUBECONFIG"]).read_text())
    for key in ("join", "joinToken"):
        workstation.run("pulumi", "config", "rm", key)


def refusal(workstation, what):
    began = time.monotonic()
    output = workstation.up(fails=True)
    print(f"{what}: `pulumi up` failed after {time.monotonic() - began:.0f} s")
    return output


def assert_guest_runs(host, workstation, version, slot):
    node = host.nodes()["guest"]
    assert is_ready(node) and not node["spec"].get("taints")
    assert node["status"]["nodeInfo"]["kubeletVersion"] == f"v{version}"
    assert workstation.device_status("guest")["slot"] == slot


def test_a_stack_with_neither_secret_fails_its_preview(host, workstation):
    host.configure(devices={"w1": None}, cluster={"podSubnet": "10.50.0.0/16", "serviceSubnet": "10.60.0.0/16"})
    host.make("up")
    workstation.configure(devices=DEVICES, join={"endpoint": invitation(host)[0]})
    assert "neither joinToken nor joinKubeconfig" in workstation.make("up", fails=True)
    workstation.activate()


def test_each_wrong_value_fails_with_its_cause_and_its_fix(host, workstation):
    endpoint, token, ca_hash = invitation(host)
    give(workstation, endpoint, token, f"sha256:{'0' * 64}")
    assert "the CA hash is wrong" in workstation.make("up", fails=True)
    assert "take `join.caCertHash`" in refusal(workstation, "a wrong hash")
    give(workstation, re.sub(r"\d+:", "200:", endpoint), token, ca_hash)
    assert re.search("is unreachable from this node.*correct `join.endpoint`", refusal(workstation, "no endpoint"))
    give(workstation, *invitation(host, "EXPIRATION=2001-01-01T00:00:00Z"))
    assert re.search("has expired.*make a new one", refusal(workstation, "an expired token"))
    assert list(host.nodes()) == ["cp1"]


def test_the_right_values_join_the_same_disk_and_the_first_stack_leaves_it_alone(host, workstation):
    install, (endpoint, token, ca_hash) = workstation.device_status("guest")["install"], invitation(host)
    give(workstation, endpoint, token, ca_hash)
    output = workstation.make("up")
    assert CANNOT_UPGRADE in output and f"kube-proxy:v{NEW}" in output
    assert_guest_runs(host, workstation, OLD, "A")
    assert workstation.device_status("guest")["install"] == install
    routes = workstation.ssh("guest", "ip route")
    assert "10.60.0.0/16 dev" in routes and "10.96." not in routes
    eventually(lambda: "10.50.1.0/24 via" in host.ssh("cp1", "ip route"), "cp1 routes to the guest's pods")
    assert (rollout(host)["reason"], rollout(host)["upgraded"]) == ("Complete", "1/1")
    assert not progress(host, "guest")
    assert host.changes() == {} == workstation.changes()
    assert "has only joinToken" in workstation.run("monok8s", "status")
    assert token[7:] not in "".join([*workstation.transcript, workstation.run("pulumi", "stack", "export")])


def test_with_a_kubeconfig_it_upgrades_its_worker_and_no_other_node(host, workstation):
    def owned():
        found = host.get("daemonsets,deployments", "--all-namespaces")["items"]
        return {item["metadata"]["name"]: item["metadata"]["generation"] for item in found}

    before, objects = boot_ids(host), owned()
    give_kubeconfig(workstation, host)
    workstation.configure(version=NEW)
    plan = workstation.preview()
    assert f"1. guest: v{OLD}+" in plan and "cp1" not in plan and CANNOT_UPGRADE not in plan
    workstation.up()
    assert_guest_runs(host, workstation, NEW, "B")
    assert boot_ids(host)["cp1"] == before["cp1"] and cordoned(host) == []
    assert not host.get("events", "--field-selector=involvedObject.name=cp1,reason=NodeNotSchedulable")["items"]
    assert owned() == objects
    assert host.changes() == {} == workstation.changes()
    proxies = ("kubectl", "rollout", "status", "daemonset/kube-proxy", "--namespace=kube-system", "--timeout=120s")
    host.run(*proxies)


def test_in_a_cluster_with_no_monok8s_it_brings_its_own_controller(host, workstation):
    workstation.make("down")
    assert workstation.leftovers() == []
    host.run("kubectl", "delete", "node", "guest")
    kinds = "crds,clusterroles,clusterrolebindings,validatingadmissionpolicies,validatingadmissionpolicybindings"
    ours = [name for name in host.run("kubectl", "get", kinds, "--output=name").split() if "monok8s" in name]
    host.run("kubectl", "delete", "namespace/monok8s-system", *ours)
    host.run("kubectl", "label", "node", "cp1", "monok8s.io/node-control-")
    # As kubeadm leaves it on most distributions.
    settings = host.get("configmap", "kubelet-config", "--namespace=kube-system")
    theirs = "cgroupDriver: systemd\nresolvConf: /run/systemd/resolve/resolv.conf"
    settings["data"]["kubelet"] = settings["data"]["kubelet"].replace("cgroupDriver: cgroupfs", theirs)
    host.run("kubectl", "replace", "--filename=-", stdin=json.dumps(settings))
    before = boot_ids(host)

    workstation.configure(version=OLD)
    workstation.make("up")
    assert_guest_runs(host, workstation, OLD, "A")
    workstation.configure(version=NEW)
    workstation.up()
    assert_guest_runs(host, workstation, NEW, "B")
    assert {pod["spec"]["nodeName"] for pod in host.get("pods", "--namespace=monok8s-system")["items"]} == {"guest"}
    assert boot_ids(host)["cp1"] == before["cp1"]


def test_the_first_stack_can_go_first(host, workstation):
    host.make("down")
    assert workstation.device_status("guest")["member"]
    workstation.make("down")
    assert host.leftovers() == [] == workstation.leftovers()
