"""Today's controller and agents take over the objects of a rollout that a released commit left halted."""

from integration.api import manifests
from integration.api.client import PROGRESSES
from integration.api.manifests import V34
from support.recorded import lost, of_each_release, recorded


def restore(cluster, found):
    metadata = {key: found["metadata"][key] for key in ("name", "namespace")}
    path = cluster.create(found | {"metadata": metadata})
    stored = cluster.admin.patch(f"{path}/status", {"status": found["status"]}, fieldValidation="Strict")
    assert lost({part: found[part] for part in ("spec", "status")}, stored) == []


@of_each_release
def test_it_stays_halted_and_a_retry_moves_only_the_node_that_was_left(cluster, commit):
    noted = recorded(commit, "resources")
    for plural in ("osupgrades", "osupgradeprogresses", "monoksconfigs"):
        for found in noted[plural]:
            restore(cluster, found)
    for node in noted["nodes"]:
        cluster.add(node["metadata"]["name"], release=node["metadata"]["annotations"]["monok8s.io/release"])
    cluster.let_run(cluster.start_controller())
    cluster.until(cluster.leader)
    cluster.let_run()
    cluster.says("Failed", "HopFailed", containing="there is no Pod app=shop")
    assert (cluster.touched(), cluster.step("cp1"), cluster.step("w1")) == (set(), "Halt", "Idle")

    cluster.run(manifests.pod("shop", "cp1"))
    cluster.retry("cp1")
    cluster.until(lambda: cluster.admin.get(f"{PROGRESSES}/cp1")["spec"]["step"] != "Halt")
    cluster.finish()
    assert cluster.boots() == {"w1": [V34]}
