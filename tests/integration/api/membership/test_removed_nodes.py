"""What the stack does to Nodes that leave, and reads of them, on a real API server."""

import pytest

from integration.api import manifests
from integration.api.client import NODES, Refused
from integration.api.waiting import until
from monok8s.model import names
from monok8s.model.nodes import Node
from monok8s_pulumi.kube import access, removednodes, volumes
from monok8s_pulumi.steps import health, removal
from monok8s_pulumi.steps.requests import MembersRequest


@pytest.fixture
def api(servers, admin):
    return access.connect(servers.kubeconfig())


def node(name):
    labels = {names.STACK_LABEL: "removing", "kubernetes.io/hostname": name}
    return {"apiVersion": "v1", "kind": "Node", "metadata": {"name": name, "labels": labels}}


def refusal(admin, name):
    """Of a kubelet's registration. The group stands in for the Node authorizer, which admission comes after."""
    as_kubelet = {"Impersonate-User": f"system:node:{name}", "Impersonate-Group": "system:masters"}
    try:
        admin.ask("POST", NODES, node(name), as_kubelet, dryRun="All")
    except Refused as refused:
        return str(refused)
    return ""


def test_a_device_that_was_removed_while_off_cannot_register_until_it_is_let_in(servers, admin, api):
    admin.create(node("gone"))
    removal.members(MembersRequest(kubeconfig=servers.kubeconfig(), stack_id="removing", generations={}))
    assert "gone" not in admin.list(NODES) and removednodes.kept_out(api) == {"gone"}
    until(lambda: "gone was removed from this cluster; list it in `devices` again" in refusal(admin, "gone"))
    assert refusal(admin, "another") == ""

    for _ in range(2):
        removednodes.let_in(api, "gone")
    until(lambda: refusal(admin, "gone") == "")
    assert removednodes.kept_out(api) == set()


def volume(name, source, *hosts, claim=None):
    rule = {"key": "kubernetes.io/hostname", "operator": "In", "values": hosts}
    spec = source | {"capacity": {"storage": "1Gi"}, "accessModes": ["ReadWriteOnce"]}
    spec |= {"nodeAffinity": {"required": {"nodeSelectorTerms": [{"matchExpressions": [rule]}]}}} if hosts else {}
    spec |= {"claimRef": {"namespace": "default", "name": claim}} if claim else {}
    return {"apiVersion": "v1", "kind": "PersistentVolume", "metadata": {"name": name}, "spec": spec}


def test_only_the_volumes_on_a_node_are_named(admin, api):
    local, csi = {"local": {"path": "/data"}}, {"csi": {"driver": "lvm.example", "volumeHandle": "1"}}
    mounted = [
        {"name": "a", "persistentVolumeClaim": {"claimName": "used"}},
        {"name": "b", "hostPath": {"path": "/srv"}},
    ]
    spec = {"nodeName": "leaves", "containers": [{"name": "c", "image": "c"}], "volumes": mounted}
    spec |= {"serviceAccountName": "volumes"}
    made = [
        admin.create(manifest)
        for manifest in (
            manifests.manifest("v1", "ServiceAccount", "volumes", "default"),
            manifests.manifest("v1", "Pod", "db", "default", spec=spec),
            volume("a-local", local, "leaves", claim="db"),
            volume("b-csi", csi, "leaves"),
            volume("c-host-path", {"hostPath": {"path": "/data"}}, claim="used"),
            volume("elsewhere", local, "stays"),
            volume("reachable-from-both", csi, "leaves", "stays"),
            volume("unused", {"hostPath": {"path": "/data"}}, claim="other"),
        )
    ]
    try:
        assert volumes.on(api, Node.of(node("leaves")), [Node.of(node("stays"))]) == [
            "a-local (claim default/db)",
            "b-csi (unclaimed)",
            "c-host-path (claim default/used)",
            "/srv (hostPath of the pod default/db)",
        ]
    finally:
        for path in made:
            admin.delete(path)


def test_installed_crds_are_not_taken_for_deleted(api):
    assert health.deleted_crds(api, external=False) == ""
