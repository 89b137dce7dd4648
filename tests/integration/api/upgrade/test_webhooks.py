"""Admission webhooks that refuse, fail or hang."""

import threading
from datetime import UTC, datetime, timedelta

import pytest

from integration.api import manifests
from integration.api.client import NODES, PROGRESSES
from integration.api.machine import END_PODS, POWER_ON
from integration.api.manifests import V34
from integration.api.webhook import ALLOW, DENY, FAIL, HANG, NAME, SERVICE, Webhook
from monok8s.kube import drain
from monok8s.kube.api import Api
from monok8s.model import names


@pytest.fixture
def webhook(cluster, tmp_path):
    server = Webhook(cluster, tmp_path)
    yield server
    server.close()


def guard_nodes(cluster, webhook, *nodes, **settings):
    cluster.start(*nodes)
    cluster.until(lambda: not any(names.BOOTSTRAP_TAINT in str(node) for node in cluster.admin.list(NODES).values()))
    webhook.guard(cluster[nodes[0]].path, "", "nodes", **settings)


def cordons(request):
    return request["object"]["spec"].get("unschedulable", False)


@pytest.mark.parametrize("answer", [DENY, FAIL])
def test_a_refused_cordon_halts_with_the_webhooks_name(cluster, webhook, answer):
    guard_nodes(cluster, webhook, "cp1", "w1")
    webhook.answer = lambda _: answer
    cluster.upgrade(timeouts={"drain": "1s"})
    assert NAME in cluster.says("Failed", "HopFailed", containing="could not cordon it")["message"]
    cluster.until(lambda: cluster["cp1"].host.journal is None)
    assert (cluster.boots(), cluster.cordoned()) == ({}, set())

    webhook.answer = lambda _: ALLOW
    cluster.change(timeouts=None)
    cluster.retry("cp1")
    cluster.finish()


def test_deleting_the_upgrade_ends_a_refused_cordon(cluster, webhook):
    guard_nodes(cluster, webhook, "cp1", "w1")
    webhook.answer = lambda _: DENY
    upgrade = cluster.upgrade()
    cluster.says("RollingOut", "Draining", containing=NAME)
    cluster.admin.delete(upgrade)
    cluster.until(lambda: cluster.step("cp1") == "Idle" and cluster["cp1"].host.journal is None)
    webhook.answer = lambda _: ALLOW
    cluster.let_run()
    assert (cluster.boots(), cluster.most_cordoned_at_once()) == ({}, set())


def test_a_refused_uncordon_stalls_and_no_other_node_moves(cluster, webhook, clock):
    guard_nodes(cluster, webhook, "cp1", "w1")
    webhook.answer = lambda request: ALLOW if cordons(request) else FAIL
    cluster.upgrade()
    cluster.says("RollingOut", "WaitingForApi", containing="could not uncordon cp1")
    clock.ahead = timedelta(minutes=3)
    cluster.says("Stalled", "WriteRefused", containing=NAME)
    assert cluster.touched() == {"cp1"}
    webhook.answer = lambda _: ALLOW
    cluster.says("Succeeded", "Complete")
    assert not cluster.cordoned()


def test_a_refused_step_stalls_with_the_webhooks_name(cluster, webhook, clock):
    cluster.start("cp1")
    cluster.upgrade(paused=True)
    cluster.says("Held", "Paused")
    webhook.guard(f"{PROGRESSES}/cp1", names.GROUP, "osupgradeprogresses")
    webhook.answer = lambda _: FAIL
    cluster.change(paused=False)
    cluster.says("RollingOut", "WaitingForApi", containing=NAME)
    clock.ahead = timedelta(minutes=3)
    cluster.says("Stalled", "WriteRefused", containing=NAME)
    webhook.answer = lambda _: ALLOW
    cluster.says("Succeeded", "Complete")


@pytest.mark.parametrize("nodes", [("cp1",), ("cp1", "w1")])
def test_the_only_pod_of_a_webhook_that_guards_nodes_is_not_evicted(cluster, webhook, nodes):
    guard_nodes(cluster, webhook, *nodes)
    machine = cluster[nodes[-1]]
    cluster.run(manifests.pod(SERVICE, machine.name))

    def serves(_):
        pod = cluster.admin.list("/api/v1/namespaces/default/pods").get(SERVICE)
        return ALLOW if pod and "deletionTimestamp" not in pod["metadata"] else FAIL

    webhook.answer = serves
    cluster.upgrade()
    cluster.finish()
    assert (machine.pods_at_reboot, cluster.cordoned()) == ([[SERVICE]], set())


def test_it_does_leave_a_node_that_is_not_coming_back(cluster, webhook):
    guard_nodes(cluster, webhook, "cp1", "w1")
    cluster["w1"].holds = lambda what: what == END_PODS
    cluster.run(manifests.pod(SERVICE, "w1"))
    api, began = Api.of_kubeconfig(cluster.servers.kubeconfig()), datetime.now(UTC) + timedelta(seconds=5)
    for returns, staying in ((True, []), (False, [f"pod default/{SERVICE}: it is still ending"])):
        one = drain.Drain(api, "w1", threading.Event(), returns=returns)
        assert one.staying(began) == staying
        one.mirror.drop()


def test_a_write_outlasts_a_webhook_that_hangs_and_is_ignored(cluster, webhook):
    guard_nodes(cluster, webhook, "cp1", failurePolicy="Ignore", timeoutSeconds=6)
    cluster.controllers[0].stop()
    webhook.answer = lambda _: HANG
    stored = Api.of_kubeconfig(cluster.servers.kubeconfig()).set_cordon("cp1", cordoned=True)
    assert stored["spec"]["unschedulable"]


def test_the_agents_reports_leave_room_for_a_write_that_a_webhook_holds_up(cluster, webhook):
    """The webhook takes twice the agent's first pause, as 10 s and 5 s are outside the tests."""
    cluster.start("cp1")
    cluster["cp1"].holds = lambda what: what == POWER_ON
    cluster.upgrade(paused=True)
    cluster.says("Held", "Paused")
    webhook.guard(f"{PROGRESSES}/cp1", names.GROUP, "osupgradeprogresses", failurePolicy="Ignore", timeoutSeconds=1)
    webhook.answer = lambda _: HANG
    cluster.change(paused=False)
    cluster.says("RollingOut", "Booting")
    webhook.answer, cluster["cp1"].holds = (lambda _: ALLOW), (lambda _: False)
    cluster.finish()
    assert cluster.boots() == {"cp1": [V34]}
