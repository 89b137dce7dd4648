"""What the two accounts may do. That it is enough, every other test shows."""

from contextlib import closing

import pytest

from integration.api import csr, manifests
from integration.api.client import CONFIGS, NODES, PROGRESSES, ROUTE_TABLE, UPGRADES, Refused
from integration.api.manifests import V34
from integration.api.webhook import Webhook
from monok8s.kube.api import Api
from monok8s.model import names
from monok8s.model.initreport import InitReport
from monok8s.model.nodeconfig import NodeConfig
from monok8s.networkpolicy.enforcer import Enforcer
from monok8s.networkpolicy.host import Host

STATUS = {"status": {"message": "written by hand"}}


@pytest.fixture
def held(cluster):
    cluster.start("cp1", "w1")
    cluster.upgrade(paused=True)
    cluster.says("Held", "Paused")
    cluster.expects_refusals = True
    with cluster.servers.client(cluster["w1"].token) as agent:
        # A new admission policy takes a moment to come into force.
        cluster.until(lambda: not agent.may_patch(f"{PROGRESSES}/cp1/status", STATUS))
        yield agent


def test_an_agent_writes_its_own_status_and_nothing_else(held):
    assert held.patch(f"{PROGRESSES}/w1/status", STATUS)["status"]["message"] == "written by hand"
    assert held.patch(f"{PROGRESSES}/w1/status", {"spec": {"step": "Boot"}})["spec"]["step"] == "Idle"
    with pytest.raises(Refused, match=r"403 .*an agent may write for its own node only"):
        held.patch(f"{PROGRESSES}/cp1/status", STATUS)

    patches = {f"{PROGRESSES}/{node}": {"spec": {"step": "Boot"}} for node in ("cp1", "w1")}
    patches |= {f"{NODES}/{node}": {"spec": {"unschedulable": True}} for node in ("cp1", "w1")}
    patches |= {f"{UPGRADES}/monok8s": {"spec": {"paused": False}}}
    for path, patch in patches.items():
        with pytest.raises(Refused, match=r"403 .*cannot patch"):
            held.patch(path, patch)
        with pytest.raises(Refused, match=r"403 .*cannot delete"):
            held.delete(path)
    for path in (f"{NODES}/cp1", f"{NODES}/w1", f"{UPGRADES}/monok8s"):
        with pytest.raises(Refused, match=r"403 .*cannot patch"):
            held.patch(f"{path}/status", STATUS)
    progress = manifests.manifest(
        names.API_VERSION, "OSUpgradeProgress", "w2", names.NAMESPACE, spec={"nodeName": "w2"}
    )
    for manifest in (manifests.upgrade(name="another"), progress):
        with pytest.raises(Refused, match=r"403 .*cannot create"):
            held.create(manifest)


def test_an_agent_publishes_no_other_nodes_configuration(cluster, held):
    def config(node):
        return manifests.manifest(names.API_VERSION, "MonoKSConfig", node, names.NAMESPACE, spec={})

    held.create(config("w1"))
    with pytest.raises(Refused, match=r"403 .*an agent may write for its own node only"):
        held.create(config("cp1"))
    theirs = cluster.admin.get(cluster.create(config("cp1")))
    with pytest.raises(Refused, match=r"403 .*an agent may write for its own node only"):
        held.ask("PUT", f"{CONFIGS}/cp1", theirs | {"spec": {"clusterName": "other"}})
    assert (held.may_patch(f"{CONFIGS}/w1/status", STATUS), held.may_patch(f"{CONFIGS}/cp1/status", STATUS)) == (
        True,
        False,
    )


def test_a_token_that_is_bound_to_no_pod_writes_nothing(cluster, held):
    with cluster.servers.client(cluster.token(manifests.AGENT, None)) as unbound:
        assert unbound.get(f"{PROGRESSES}/w1")["spec"]["nodeName"] == "w1"
        for node in ("cp1", "w1"):
            with pytest.raises(Refused, match=r"403 .*an agent may write for its own node only"):
                unbound.patch(f"{PROGRESSES}/{node}/status", STATUS)


def test_a_widened_role_still_keeps_an_agent_from_other_nodes(cluster, held):
    for manifest in manifests.grant("monok8s-agent", "", "nodes", "patch"):
        cluster.create(manifest)
    label = {"metadata": {"labels": {"rack": "2"}}}
    cluster.until(lambda: held.may_patch(f"{NODES}/w1", label))
    with pytest.raises(Refused, match=r"403 .*an agent may write for its own node only"):
        held.patch(f"{NODES}/cp1", label)


def granted(objects):
    return {
        (objects[0]["metadata"]["name"], verb, group, resource)
        for role in objects
        for rule in role.get("rules", [])
        for verb in rule["verbs"]
        for group in rule["apiGroups"]
        for resource in rule["resources"]
    }


def test_the_roles_grant_just_what_is_used(cluster, tmp_path, request):
    cluster.add("w1", release=V34)
    cluster.let_run()
    cluster.start("cp1")
    for name in ("first", "second"):
        cluster["cp1"].init_report = InitReport(phase="Succeeded", config=NodeConfig(cluster_name=name))
        cluster.let_run(cluster["cp1"].loop)
    cluster.run(manifests.pod("web", "cp1"))
    cluster.run(manifests.workload("StatefulSet", "store"))
    inline = manifests.upgrade()["spec"]["catalog"]["inline"]
    cluster.create(manifests.manifest("v1", "ConfigMap", "releases", names.NAMESPACE, data={"catalog": inline}))
    webhook = Webhook(cluster, tmp_path)
    request.addfinalizer(webhook.close)
    webhook.guard(cluster["cp1"].path, "", "nodes")
    cluster.expects_refusals = False
    asked = csr.ask(cluster, "cp1", "cp1")
    cluster.run(manifests.pod("db", "cp1"))
    spec = {"minAvailable": 1, "selector": {"matchLabels": {"app": "db"}}}
    cluster.create(manifests.manifest("policy/v1", "PodDisruptionBudget", "db", "default", spec=spec))
    cluster.create(
        manifests.manifest("networking.k8s.io/v1", "NetworkPolicy", "a", "default", spec={"podSelector": {}})
    )
    checks, drain = [{"kind": "StatefulSet", "name": "store"}], {"ignoreBudgets": ["default/db"]}
    cluster.upgrade(catalog={"configMapRef": "releases"}, healthChecks=checks, drain=drain)
    cluster.finish()
    cluster.admin.patch(ROUTE_TABLE, {"data": {"networkPolicy": "enforced"}})
    api = Api.of_kubeconfig(cluster.servers.kubeconfig(cluster["cp1"].token))
    with closing(Enforcer(api, "cp1", Host(tmp_path, ["true"]))) as enforcer:
        enforcer.turn()
    cluster.admin.delete(cluster["w1"].path)
    cluster.until(lambda: cluster["cp1"].routes == {})
    cluster.until(lambda: not cluster.progress("w1"))
    cluster.until(lambda: any((r.resource, r.verb) == ("leases", "patch") for r in cluster.requests()))
    cluster.let_run()

    used = {(r.account, r.verb, r.group, r.resource) for r in cluster.requests() if r.code < 300}
    # By the agents of earlier releases.
    used.add(("monok8s-agent", "get", names.GROUP, "osupgradeprogresses"))
    # The API server asks for it itself, at an approval.
    assert csr.is_approved(cluster, asked)
    used.add(("monok8s-controller", "approve", "certificates.k8s.io", "signers"))
    assert used == granted(manifests.AGENT) | granted(manifests.CONTROLLER)
