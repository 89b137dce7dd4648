import pytest

from integration.api import manifests
from integration.api.machine import POWER_ON
from integration.api.manifests import V34
from monok8s.base.errors import Failure
from monok8s.model import workloads

BY = {"name": {"name": "shop"}, "selector": {"selector": {"matchLabels": {"app": "shop"}}}}


@pytest.mark.parametrize("by", BY)
@pytest.mark.parametrize("kind", ["Deployment", "DaemonSet", "Pod"])
def test_a_failing_check_halts_before_and_after_a_node(cluster, kind, by):
    cluster.start("cp1")
    machine = cluster["cp1"]
    machine.holds = lambda what: what == POWER_ON

    def run(name):
        made = manifests.pod(name, "cp1", owner=None) if kind == "Pod" else manifests.workload(kind, name)
        return cluster.run(made, healthy=False)

    run("bystander")
    shop = run("shop")

    def set_health(healthy):
        cluster.admin.patch(f"{shop}/status", manifests.status(kind, healthy=healthy))

    cluster.upgrade(healthChecks=[{"kind": kind, "timeout": "0s"} | BY[by]])
    with pytest.raises(Failure, match=f"cp1 did not reach .* before the upgrade: {kind} default/shop is not Ready"):
        cluster.follow()
    assert cluster["cp1"].pods_at_reboot == []

    set_health(True)
    cluster.retry("cp1", "first")
    cluster.until(lambda: machine.pods_at_reboot)
    set_health(False)
    machine.holds = lambda what: False
    with pytest.raises(Failure, match=f"cp1 has reached .* after the upgrade: {kind} default/shop is not Ready"):
        cluster.follow()
    assert not cluster.cordoned()

    set_health(True)
    cluster.retry("cp1", "second")
    cluster.finish()
    assert machine.boots == [V34]
    assert cluster.progress("cp1")["status"]["retryCount"] == 2


def test_a_check_that_fails_after_a_node_spares_the_next(cluster):
    cluster.start("cp1", "w1")
    cluster.run(manifests.pod("shop", "cp1"))
    cluster.upgrade(healthChecks=[{"kind": "Pod", "timeout": "0s"} | BY["selector"]])
    with pytest.raises(Failure, match="after the upgrade: there is no Pod app=shop in default"):
        cluster.follow()
    cluster.let_run()
    assert cluster.touched() == {"cp1"}


def a_till(cluster):
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    version = {"name": "v1", "served": True, "storage": True, "schema": schema, "subresources": {"status": {}}}
    spec = {"group": "shop.test", "scope": "Namespaced", "names": {"kind": "Till", "plural": "tills"}}
    definition = ("apiextensions.k8s.io/v1", "CustomResourceDefinition", "tills.shop.test")
    cluster.create(manifests.manifest(*definition, spec=spec | {"versions": [version]}))
    for path in ("/apis/shop.test/v1", "/apis/shop.test/v1/tills"):
        cluster.until(lambda path=path: cluster.admin.http.get(path).is_success)
    return cluster.run(manifests.manifest("shop.test/v1", "Till", "shop", "default"), healthy=False)


def test_a_field_of_a_custom_resource_holds_the_rollout_until_it_has_its_value(cluster):
    till = a_till(cluster)
    for manifest in workloads.readers(["shop.test/v1", "v1"]):
        cluster.create(manifest)
    cluster.start("cp1")
    check = {"apiVersion": "shop.test/v1", "kind": "Till", "jsonPath": "{.status.health}"}
    cluster.admin.patch(f"{till}/status", {"status": {"health": "WARN"}})
    cluster.upgrade(healthChecks=[check | {"value": "OK"}, check | {"notValue": "WARN"}])
    cluster.says("RollingOut", "Checking", containing="Till default/shop has WARN at {.status.health}, and not OK")
    cluster.let_run()
    assert cluster["cp1"].pods_at_reboot == []
    cluster.admin.patch(f"{till}/status", {"status": {"health": "OK"}})
    cluster.finish()


def test_a_custom_kind_is_checked_once_the_controller_may_list_it(cluster):
    till = a_till(cluster)
    cluster.expects_refusals = True
    cluster.start("cp1")
    check = {"apiVersion": "shop.test/v1", "kind": "Till", "name": "shop"}
    cluster.upgrade(healthChecks=[check | {"timeout": "0s"}])
    with pytest.raises(Failure, match=r"forbidden.*Bind the ServiceAccount monok8s-system/monok8s-controller to a"):
        cluster.follow()

    for manifest in manifests.grant("monok8s-controller", "shop.test", "tills", "list"):
        cluster.create(manifest)
    cluster.change(healthChecks=[check])
    cluster.retry("cp1")
    cluster.says("RollingOut", "Checking", containing="Till default/shop is not Ready")
    assert cluster["cp1"].pods_at_reboot == []

    cluster.admin.patch(f"{till}/status", manifests.status("Till", healthy=True))
    cluster.finish()


@pytest.mark.parametrize(("version", "kind"), [("shoe.test/v1", "Till"), ("apps/v9", "Deployment"), ("v1", "Pods")])
def test_a_check_of_a_kind_that_the_cluster_lacks_halts_and_says_so(cluster, version, kind):
    cluster.start("cp1")
    cluster.upgrade(healthChecks=[{"apiVersion": version, "kind": kind, "name": "shop", "timeout": "0s"}])
    with pytest.raises(Failure, match=f"cannot be read: the cluster has no kind {kind} in {version}"):
        cluster.follow()
