from integration.api.machine import POWER_ON
from integration.api.manifests import V34


def start(cluster, *workers):
    cluster.add("cp1", release=V34)
    cluster.start(*workers)
    for name in workers:
        cluster[name].holds = lambda what: what == POWER_ON


def release(cluster):
    for machine in cluster.machines.values():
        machine.holds = lambda what: False


def test_two_workers_move_at_once_and_the_next_two_stage_meanwhile(cluster):
    start(cluster, "w1", "w2", "w3", "w4", "w5")
    cluster.upgrade(maxUnavailable=2)
    cluster.until(lambda: cluster["w1"].pods_at_reboot and cluster["w2"].pods_at_reboot)
    cluster.until(lambda: cluster["w3"].tasks and cluster["w4"].tasks)
    cluster.let_run()
    assert (cluster.touched(), cluster.most_cordoned_at_once()) == ({"w1", "w2", "w3", "w4"}, {"w1", "w2"})
    release(cluster)
    cluster.finish()
    assert len(cluster.most_cordoned_at_once()) == 2


def test_a_node_that_is_down_counts_as_one(cluster):
    start(cluster, "w1", "w2", "w3")
    cluster["w3"].switch_off()
    cluster.upgrade(maxUnavailable=2)
    cluster.until(lambda: cluster["w1"].pods_at_reboot)
    cluster.let_run()
    assert cluster.most_cordoned_at_once() == {"w1"}
    release(cluster)
    cluster.says("RollingOut", "WaitingForNode", containing="w3")
    assert cluster.boots() == {"w1": [V34], "w2": [V34]}
    assert len(cluster.most_cordoned_at_once()) == 1
