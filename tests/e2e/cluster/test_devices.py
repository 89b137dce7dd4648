"""The stack judges its cluster by `devices`, and says what an update will lose."""

import json

import pytest

from support.lab.cluster import apply, boot_ids, eventually_runs
from support.lab.workstation import eventually

pytestmark = pytest.mark.full


def warnings(cluster):
    return {
        each["kind"]: each["message"] for each in json.loads(cluster.run("monok8s", "status", "--json"))["warnings"]
    }


def keep_like_boards(cluster, *names):
    """Those resources of the lab then outlive their place in the stack."""
    state = json.loads(cluster.run("pulumi", "stack", "export"))
    for resource in state["deployment"]["resources"]:
        if resource["urn"].rpartition("::")[2] in names:
            resource["retainOnDelete"] = True
    cluster.run("pulumi", "stack", "import", stdin=json.dumps(state))


def test_a_node_that_is_deleted_during_the_build_is_upgraded_too_and_the_preview_names_edited_flags(cluster):
    cluster.ssh(
        "cp1", r"sed -i 's/^\( *\)- kube-scheduler$/&\n\1- --v=3/' /etc/kubernetes/manifests/kube-scheduler.yaml"
    )
    cluster.run("pulumi", "config", "set", "--path", "image.revision", "2")
    assert "/etc/kubernetes/manifests (kube-scheduler: --v). To keep it" in cluster.preview()

    with cluster.start("pulumi", "up", "--yes", "--skip-preview", "--non-interactive") as up:
        assert any("release-builder" in line for line in up.stdout)
        cluster.run("kubectl", "delete", "node", "w1")
        said = up.stdout.read()
    assert up.returncode == 0, said
    assert "w1: its Node has been deleted" in said
    assert "forbidden" not in said and "404 page" not in said
    eventually_runs(cluster, "v1.33.4", cp1="B", w1="B")
    assert cluster.changes() == {}


def test_a_control_planes_deleted_node_is_made_again(lone_cluster):
    before = lone_cluster.nodes()["cp1"]["metadata"]["labels"]
    lone_cluster.run("kubectl", "delete", "node", "cp1")
    assert "its Node has been deleted" in warnings(lone_cluster)["node"]
    lone_cluster.up()
    eventually_runs(lone_cluster, "v1.33.4", cp1="A")
    assert lone_cluster.nodes()["cp1"]["metadata"]["labels"] == before
    assert lone_cluster.changes() == {}


def test_deleted_crds_and_a_worker_that_cannot_boot_are_named_with_their_fixes(cluster):
    cluster.run("kubectl", "delete", "crd", "osupgrades.monok8s.io", "osupgradeprogresses.monok8s.io")
    for said in (warnings(cluster)["crds"], cluster.up(fails=True)):
        assert "lacks monok8s's CRDs" in said and "`pulumi up --refresh`" in said and "404 page" not in said
    cluster.logged("pulumi", "up", "--refresh", "--yes", "--non-interactive")
    assert "crds" not in warnings(cluster)

    cluster.ssh("w1", "echo MKS_NODE_NAME=other >>/opt/monok8s/config/cluster.env; sync")
    cluster.run("monok8s", "lab", "power-off", "w1")
    cluster.run("monok8s", "lab", "power-on", "w1")
    eventually(lambda: cluster.device_status("w1").get("lastFailure"), "the boot has failed")
    eventually(lambda: "NotReady" in cluster.run("kubectl", "get", "node", "w1"), "the cluster has noticed")
    eventually(lambda: "cluster.env calls it other" in warnings(cluster).get("boot", ""), "status names the cause")
    assert "w1: its boot" in cluster.up()


def test_a_device_that_was_removed_while_off_is_kept_out_until_it_is_listed_again(cluster):
    affinity = {"matchExpressions": [{"key": "kubernetes.io/hostname", "operator": "In", "values": ["w1"]}]}
    spec = {"capacity": {"storage": "1Gi"}, "accessModes": ["ReadWriteOnce"], "local": {"path": "/var/photos"}}
    spec["nodeAffinity"] = {"required": {"nodeSelectorTerms": [affinity]}}
    apply(cluster, {"apiVersion": "v1", "kind": "PersistentVolume", "metadata": {"name": "photos"}, "spec": spec})
    keep_like_boards(cluster, "fleet-lab-w1")
    cluster.run("monok8s", "lab", "power-off", "w1")
    cluster.configure(devices={"w1": None})
    assert "Volumes that live there: photos (unclaimed)" in cluster.up()

    cluster.run("monok8s", "lab", "power-on", "w1")
    refusals = "grep -c 'w1 was removed from this cluster' /var/log/monok8s/kubelet.log"
    eventually(lambda: cluster.at_console("w1", refusals) not in ("", "0"), "its kubelet has been refused")
    assert list(cluster.nodes()) == ["cp1"]

    cluster.configure(devices={"w1": {"role": "worker", "board": "lab"}})
    cluster.up()
    eventually_runs(cluster, "v1.33.4", cp1="A", w1="A")
    assert cluster.changes() == {}


def test_the_up_after_a_destroy_takes_the_running_devices_back(lone_cluster):
    before, settings = boot_ids(lone_cluster), lone_cluster.stack_file.read_bytes()
    keep_like_boards(lone_cluster, "fleet-lab", "fleet-lab-cp1")
    lone_cluster.logged("pulumi", "destroy", "--yes", "--skip-preview", "--non-interactive")
    assert "flashing" not in lone_cluster.up()
    assert boot_ids(lone_cluster) == before and lone_cluster.changes() == {}

    lone_cluster.run("pulumi", "stack", "rename", f"{lone_cluster.stack}-renamed")
    try:
        lone_cluster.run("monok8s", "lab", "power-off", "cp1")
        lone_cluster.run("monok8s", "lab", "power-on", "cp1")
    finally:
        lone_cluster.run("pulumi", "stack", "rename", lone_cluster.stack)
    lone_cluster.make("down")
    assert (lone_cluster.leftovers(), lone_cluster.stack_file.read_bytes()) == ([], settings)
