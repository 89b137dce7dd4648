import pytest

from integration.api import manifests
from integration.api.client import NODES
from integration.api.machine import END_PODS
from integration.api.manifests import V33, V34
from monok8s.base.errors import Failure
from monok8s.kube.api import Api
from monok8s.model import names
from monok8s_pulumi.operations import power


def keep_one(cluster):
    spec = {"minAvailable": 1, "selector": {"matchLabels": {"app": "ledger-0"}}}
    budget = cluster.create(manifests.manifest("policy/v1", "PodDisruptionBudget", "keep-one", "default", spec=spec))
    cluster.until(lambda: cluster.admin.get(budget)["status"]["currentHealthy"] == 1)
    return budget


def test_a_budget_that_cannot_be_met_halts_the_rollout_until_a_retry(cluster):
    cluster.servers.start_disruption_controller()
    cluster.start("cp1", "w1")
    cluster.run(manifests.pod("ledger-0", "cp1"))
    budget = keep_one(cluster)

    cluster.upgrade(timeouts={"drain": "1s"})
    with pytest.raises(Failure, match=r"cp1 .*drain did not end in 1s: pod default/ledger-0: .*budget keep-one"):
        cluster.follow()
    assert "keep-one" in cluster.reports("cp1", "Failed")["failureReason"]
    cluster.until(lambda: not cluster.cordoned() and cluster["cp1"].host.journal is None)
    cluster.let_run()
    for kind, name, reason in (("OSUpgrade", "monok8s", "HopFailed"), ("OSUpgradeProgress", "cp1", "Halt")):
        (warning,) = (event for event in cluster.events(kind, name) if event["type"] == "Warning")
        assert warning["reason"] == reason
        assert "keep-one" in warning["message"]

    cluster.admin.delete(budget)
    cluster.change(timeouts=None)
    cluster.says("Failed", "HopFailed")
    cluster.let_run()
    assert (cluster.touched(), cluster.boots(), cluster.step("cp1")) == ({"cp1"}, {}, "Halt")

    cluster.retry("cp1", "mended")
    cluster.finish()
    status = cluster.progress("cp1")["status"]
    assert (status["retryCount"], status["observedRetryNonce"], status["failureReason"]) == (1, "mended", "")
    assert cluster["cp1"].pods_at_reboot == [[]]
    assert not cluster.cordoned()


def test_a_clusters_only_node_keeps_its_pods_whatever_their_budget(cluster):
    cluster.servers.start_disruption_controller()
    cluster.start("cp1")
    for name in ("ledger-0", "web"):
        cluster.run(manifests.pod(name, "cp1"))
    keep_one(cluster)
    # As `monok8s reboot` does.
    assert power._drain(Api.of_kubeconfig(cluster.servers.kubeconfig()), "cp1", returns=True)
    cluster.upgrade(timeouts={"drain": "1s"})
    cluster.finish()
    assert (cluster["cp1"].pods_at_reboot, cluster.most_cordoned_at_once()) == ([["ledger-0", "web"]], set())
    assert "pods/eviction" not in {request.resource for request in cluster.requests()}


def test_a_node_boots_once_the_pods_that_may_leave_have_ended(cluster):
    cluster.start("cp1", "w1")
    machine = cluster["cp1"]
    machine.holds = lambda what: what == END_PODS
    for name, owner in {"web": "ReplicaSet", "logger": "DaemonSet", "bare": None}.items():
        cluster.run(manifests.pod(name, "cp1", owner))
    cluster.upgrade()
    cluster.says("RollingOut", "Draining", containing="pod default/web: it is still ending")
    cluster.let_run()
    assert (cluster.step("cp1"), machine.host.release, cluster.cordoned()) == ("Drain", V33, {"cp1"})

    machine.holds = lambda what: False
    cluster.finish()
    assert machine.boots == [V34]
    assert machine.pods_at_reboot == [["bare", "logger"]]
    ours = cluster.admin.list(f"/api/v1/namespaces/{names.NAMESPACE}/pods").values()
    assert ["deletionTimestamp" in pod["metadata"] for pod in ours] == [False] * 3
    assert not cluster.cordoned()
    assert names.BOOTSTRAP_TAINT not in str(cluster.admin.list(NODES)["cp1"]["spec"])


@pytest.mark.parametrize(
    ("drain", "left"), [({"skip": True}, ["ledger-0"]), ({"ignoreBudgets": ["default/keep-one"]}, [])]
)
def test_a_drain_can_be_skipped_or_ignore_a_budget(cluster, drain, left):
    cluster.servers.start_disruption_controller()
    cluster.start("cp1", "w1")
    for name in ("ledger-0", "web"):
        cluster.run(manifests.pod(name, "cp1"))
    keep_one(cluster)
    cluster.upgrade(drain={"ignoreBudgets": ["other/keep-one"]}, timeouts={"drain": "1s"})
    with pytest.raises(Failure, match="budget keep-one"):
        cluster.follow()
    cluster.run(manifests.pod("later", "w1"))
    cluster.change(drain=drain, timeouts=None)
    cluster.retry("cp1")
    cluster.finish()
    assert (cluster["cp1"].pods_at_reboot, cluster["w1"].pods_at_reboot) == ([left], [["later"] if left else []])
