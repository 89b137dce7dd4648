"""A node that `monok8s shutdown` has drained."""

from integration.api.machine import POWER_ON
from monok8s.model import names


def drain(cluster, name):
    path = cluster[name].path
    annotations = {names.DRAIN_ANNOTATION: cluster.admin.get(path)["status"]["nodeInfo"]["bootID"]}
    cluster.admin.patch(path, {"metadata": {"annotations": annotations}, "spec": {"unschedulable": True}})


def is_marked(cluster, name):
    return names.DRAIN_ANNOTATION in cluster.admin.get(cluster[name].path)["metadata"]["annotations"]


def test_it_is_uncordoned_once_it_is_ready_in_another_boot(cluster):
    cluster.start("cp1", "w1", "w2")
    cluster.admin.patch(cluster["w2"].path, {"spec": {"unschedulable": True}})
    drain(cluster, "w1")
    cluster.let_run()
    assert cluster.cordoned() == {"w1", "w2"}

    # The stand-in's boot id changes here already.
    cluster["w1"].switch_off()
    cluster.let_run()
    assert cluster.cordoned() == {"w1", "w2"}

    cluster["w1"].switch_on()
    cluster["w2"].switch_on()
    cluster.until(lambda: not is_marked(cluster, "w1"))
    cluster.let_run()
    assert cluster.cordoned() == {"w2"}


def test_a_hop_keeps_its_cordon(cluster):
    cluster.start("cp1")
    machine = cluster["cp1"]
    machine.holds = lambda what: what == POWER_ON
    cluster.upgrade()
    cluster.until(lambda: cluster.admin.get(machine.path)["status"]["conditions"][0]["status"] == "Unknown")
    drain(cluster, "cp1")
    # Ready in another boot, while the hop is still under way.
    machine._publish("True")
    cluster.let_run()
    assert cluster.step("cp1") == "Boot" and is_marked(cluster, "cp1") and cluster.cordoned() == {"cp1"}

    machine.holds = lambda what: False
    cluster.finish()
    cluster.until(lambda: not is_marked(cluster, "cp1") and not cluster.cordoned())
