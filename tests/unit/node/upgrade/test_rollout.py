"""Whole rollouts, one story each."""

from datetime import UTC, datetime, timedelta

import pytest
from msgspec.structs import replace

from monok8s.model.nodes import Node
from monok8s.model.policy import Selector, Window
from monok8s.model.resources import SourceRef, Step
from monok8s.upgrade.rules.journal import Stage
from monok8s.upgrade.rules.state import ClusterState, Finding, NoCatalog
from unit.node.simulator import COMPLETE, HOP_FAILED, V32, V33, V34, V340, Cluster, catalog

AWAY = NoCatalog(cause="the depot does not answer", may_return=True)
UNHEALTHY = (Finding("the shop is closed", "5m"),)
WHOLE = [("cp", V34), ("a", V34), ("b", V34), ("addons", V34)]


@pytest.mark.parametrize("seed", range(8))
def test_control_plane_first_then_workers_then_addons(seed):
    cluster = Cluster(V32, seed=seed)
    cluster.change(desired_version="1.34.3")
    assert cluster.run() == COMPLETE
    assert cluster.events == [("cp", V33), *WHOLE]
    assert (cluster.cordoned, cluster.decision.resolved) == ([], V34)
    assert {(p.spec.step, p.status.current_version) for p in cluster.progress.values()} == {("Idle", V34)}
    assert [cluster.progress[name].status.inactive_partition for name in ("cp", "a")] == ["rootfsB", "rootfsA"]


def test_a_cluster_on_the_target_is_left_alone():
    cluster = Cluster(V34)
    assert (cluster.run(), cluster.events) == (COMPLETE, [])


@pytest.mark.parametrize(
    ("fault", "cause"), [("stage", "bad signature"), ("gate", "rolled back"), ("slot", "fell back")]
)
def test_a_failed_hop_halts_until_a_retry_is_asked_for(fault, cause):
    cluster = Cluster(V340)
    cluster["a"].fault = fault
    assert cluster.run() == HOP_FAILED
    assert cause in cluster.decision.message
    assert cluster.progress["a"].status.phase == "Failed"
    cluster["a"].fault, events = "", list(cluster.events)
    assert cluster.run() == HOP_FAILED
    assert (cluster.events, cluster.cordoned, cluster["a"].release, cluster["b"].release) == (events, [], V340, V340)
    cluster.retry("a")
    assert cluster.run() == COMPLETE
    assert cluster.events == events + WHOLE[1:]


def test_one_nonce_buys_one_retry():
    cluster = Cluster()
    cluster["cp"].fault = "gate"
    cluster.run()
    cluster.retry("cp")
    assert (cluster.run(), cluster.events) == (HOP_FAILED, [("cp", V34)] * 2)


def test_going_back_to_the_running_release_clears_a_failure():
    cluster = Cluster()
    cluster["cp"].fault = "gate"
    cluster.run()
    cluster.change(desired_version=V33)
    assert (cluster.run(), cluster.events) == (COMPLETE, [("cp", V34)])


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(("step", "finished"), [(Step.STAGE, []), (Step.DRAIN, []), (Step.BOOT, [("cp", V340)])])
def test_a_new_target_calls_off_a_hop_unless_it_is_booting(step, finished, seed):
    cluster = Cluster(seed=seed)
    cluster.change(desired_version=V340)
    cluster.run_to("cp", step)
    cluster.change(desired_version=V34)
    assert (cluster.run(), cluster.events) == (COMPLETE, finished + WHOLE)


@pytest.mark.parametrize("step", [Step.STAGE, Step.CHECK_BEFORE, Step.DRAIN])
def test_a_node_that_turns_out_to_run_the_target_is_not_rebooted(step):
    cluster = Cluster(V34)
    cluster["a"].annotation = V33
    cluster.run_to("a", step)
    cluster["a"].annotation = V34
    assert (cluster.run(), cluster.events, cluster.cordoned) == (COMPLETE, [], [])


def test_a_new_target_during_the_addons_is_reached():
    cluster = Cluster()
    cluster.change(desired_version=V340)
    cluster.run_to("cp", Step.ADDONS)
    cluster.change(desired_version=V34)
    assert (cluster.run(), cluster.events[-4:]) == (COMPLETE, WHOLE)


def test_there_is_no_way_back_once_a_control_plane_boots_the_next_minor():
    cluster = Cluster()
    cluster.run_to("cp", Step.BOOT)
    cluster.change(desired_version=V33)
    assert (cluster.run(), cluster.events, cluster.cordoned) == (("Failed", "NoPlan"), [("cp", V34)], [])


def test_a_stuck_drain_halts_at_its_deadline_and_names_the_pod():
    cluster = Cluster()
    cluster["cp"].pods = ["pod shop/db: its budget allows no disruption"]
    assert (cluster.run(50), cluster.cordoned) == (("RollingOut", "Draining"), ["cp"])
    assert (cluster.run(), cluster.cordoned, cluster.events) == (HOP_FAILED, [], [])
    assert "5m: pod shop/db" in cluster.decision.message


def test_a_node_that_has_lost_its_journal_halts_the_hop():
    cluster = Cluster()
    cluster.run_to("cp", Step.DRAIN)
    cluster["cp"].journal = None
    assert (cluster.run(), cluster.events) == (HOP_FAILED, [])


@pytest.mark.parametrize(
    ("releases", "board", "message"),
    [((V32, V33), "lab", "has no v1.34.3"), ((V34,), "lab", "no release of 1.33"), ((V33, V34), "qemu", "board qemu")],
)
def test_a_missing_bundle_fails_before_any_node_moves(releases, board, message):
    cluster = Cluster(V32)
    cluster.catalog, cluster["b"].board = catalog(*releases), board
    assert cluster.run() == ("Failed", "NoPlan")
    assert message in cluster.decision.message
    assert not any(device.journal for device in cluster.devices.values())


def test_a_catalog_that_is_away_lets_the_hop_end_and_starts_no_other():
    cluster = Cluster()
    cluster.run_to("cp", Step.STAGE)
    cluster.catalog = AWAY
    assert (cluster.run(), cluster.events) == (("Pending", "NoCatalog"), [("cp", V34)])


def test_a_hop_that_is_staging_follows_its_bundle_to_another_depot():
    cluster = Cluster()
    moved = cluster.catalog
    cluster.catalog = replace(moved, releases=tuple(replace(e, url="http://127.0.0.1:1/") for e in moved.releases))
    cluster["cp"].agent_runs = False
    cluster.run_to("cp", Step.STAGE)
    begun = cluster.progress["cp"].spec
    cluster.catalog = moved
    cluster.controller()
    assert cluster.progress["cp"].spec == replace(begun, bundle_url=moved.releases[-1].url)
    cluster["cp"].agent_runs = True
    assert cluster.run() == COMPLETE


@pytest.mark.parametrize(("step", "events"), [(Step.STAGE, []), (Step.DRAIN, []), (Step.BOOT, [("cp", V34)])])
def test_deleting_the_upgrade_leaves_no_cordon_and_no_half_hop(step, events):
    cluster = Cluster()
    cluster.run_to("cp", step)
    cluster.deleted = True
    cluster.run()
    assert (cluster.events, cluster.cordoned, cluster.step("cp")) == (events, [], Step.IDLE)
    assert cluster["cp"].stage == (Stage.FINISHED if events else None)


def test_a_node_that_is_off_is_waited_for():
    cluster = Cluster()
    cluster["a"].powered = False
    assert cluster.run(15) == ("RollingOut", "WaitingForNode")
    assert (cluster.run(), cluster.events) == (("Stalled", "NodeDown"), [])
    assert "skipWhileDown" in cluster.decision.message
    cluster["a"].powered = True
    assert (cluster.run(), cluster.events) == (COMPLETE, WHOLE)


@pytest.mark.parametrize("staging", [False, True])
def test_no_control_plane_goes_down_while_another_is(staging):
    cluster = Cluster(members=("cp1", "cp2", "cp3"), max_unavailable=3)
    if staging:
        cluster.run_to("cp1", Step.STAGE)
    cluster["cp3"].powered = False
    assert (cluster.run(), cluster.events, cluster.cordoned) == (("Stalled", "NodeDown"), [], [])


def test_no_worker_passes_a_control_plane_that_has_no_agent():
    cluster = Cluster()
    cluster["cp"].managed = False
    assert (cluster.run(), cluster.events) == (("Failed", "NoPlan"), [])


def test_addons_wait_for_a_node_that_has_no_agent():
    cluster = Cluster()
    cluster["b"].managed = False
    assert (cluster.run(), cluster.events) == (("Succeeded", "AddonsHeld"), WHOLE[:2])


def test_addons_wait_for_nodes_that_are_not_selected():
    cluster = Cluster()
    cluster.change(node_selector=Selector(match_labels={"name": "cp"}))
    assert (cluster.run(), cluster.events) == (("Succeeded", "AddonsHeld"), WHOLE[:1])


def test_success_waits_for_the_addons_pods():
    cluster = Cluster()
    cluster.addons_rolled_out = False
    assert (cluster.run(150), cluster.events) == (("RollingOut", "Addons"), WHOLE)
    assert cluster.run() == ("Stalled", "AddonsOverdue")


def test_addons_follow_a_step_back_whichever_control_plane_applied_them():
    cluster = Cluster(V340, members=("cp2", "cp1"))
    cluster["cp1"].addons = V340
    for target in (V34, V340):
        cluster.change(desired_version=target)
        assert (cluster.run(), cluster.events[-1]) == (COMPLETE, ("addons", target))


def test_the_etcd_leader_goes_last():
    cluster = Cluster(members=("cp1", "cp2", "cp3"), paused=True)
    cluster["cp1"].leads = True
    cluster.run(20)
    cluster.change(paused=False)
    assert (cluster.run(), [name for name, _ in cluster.events]) == (COMPLETE, ["cp2", "cp3", "cp1", "addons"])


def test_workers_move_together_up_to_the_limit():
    cluster = Cluster(members=("cp", "a", "b", "c", "d"), max_unavailable=3)
    for name in "abcd":
        cluster[name].pods = ["pod shop/db"]
    cluster.run_until(lambda: len(cluster.cordoned) == 3)
    cluster.run(20)
    assert (cluster.cordoned, cluster.step("d")) == (["a", "b", "c"], Step.IDLE)
    for name in "abcd":
        cluster[name].pods = []
    assert cluster.run() == COMPLETE


def test_only_the_next_worker_stages_while_one_reboots_and_none_while_a_control_plane_does():
    cluster = Cluster(members=("cp", "a", "b", "c"))
    for rebooting, staged in (("cp", []), ("a", ["b"])):
        cluster.run_until(lambda name=rebooting: cluster[name].stage is Stage.TRIAL)
        cluster[rebooting].fault = "hang"
        cluster.run(20)
        assert [name for name, device in cluster.devices.items() if device.stage is Stage.STAGED] == staged
        assert cluster.cordoned == [rebooting]
        cluster[rebooting].fault = ""
    assert cluster.run() == COMPLETE


def test_after_a_failure_the_staged_worker_stays_up_and_no_other_stages():
    cluster = Cluster(members=("cp", "a", "b", "c"))
    cluster["a"].fault = "gate"
    assert (cluster.run(), cluster.events, cluster.at(Step.HALT)) == (HOP_FAILED, WHOLE[:2], ["a"])
    assert (cluster.at(Step.IDLE), cluster.progress["c"].spec.target) == (["cp", "b", "c"], "")


def test_no_worker_stages_behind_one_whose_boot_is_overdue():
    cluster = Cluster()
    cluster.run_to("a", Step.STAGE)
    cluster["b"].managed = False
    cluster.run_until(lambda: cluster["a"].stage is Stage.TRIAL)
    cluster["a"].fault = "hang"
    assert cluster.run(500) == ("Stalled", "BootOverdue")
    cluster["b"].managed = True
    assert (cluster.run(20), cluster.step("b")) == (("Stalled", "BootOverdue"), Step.IDLE)


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("step", [Step.STAGE, Step.CHECK_BEFORE, Step.DRAIN])
@pytest.mark.parametrize("reason", ["Paused", "WindowClosed"])
def test_a_hold_that_comes_before_the_cordon_puts_the_drain_off(reason, step, seed):
    cluster = Cluster(seed=seed, window=Window(hours="00:00-01:00"))
    while cluster.step("cp") != step:
        if "cp" in cluster.progress:
            cluster.agent(cluster["cp"])
        cluster.now += timedelta(seconds=cluster.noise.randint(1, 9))
        cluster.controller()
    cluster.change(**({"paused": True} if reason == "Paused" else {"window": Window(hours="05:00-06:00")}))
    cluster.controller()
    assert (cluster.run(), cluster.events, cluster.drains) == (("Held", reason), [], {})
    assert (cluster.step("cp"), cluster["cp"].journal) == (Step.IDLE, None)
    cluster.change(paused=False, window=Window())
    assert (cluster.run(), cluster.events) == (COMPLETE, WHOLE)


def test_a_pause_lets_a_drained_node_finish_and_begins_no_other():
    cluster = Cluster()
    cluster["cp"].pods = ["pod shop/db"]
    cluster.run_until(lambda: cluster.cordoned)
    cluster["cp"].pods = []
    cluster.change(paused=True)
    assert (cluster.run(), cluster.events, cluster.cordoned) == (("Held", "Paused"), WHOLE[:1], [])


def test_a_closed_window_says_when_it_opens_and_then_does():
    cluster = Cluster(window=Window(hours="03:00-04:00", time_zone="Europe/Berlin"))
    assert (cluster.run(), cluster.events) == (("Held", "WindowClosed"), [])
    assert "Tue 2030-01-01 03:00 Europe/Berlin" in cluster.decision.message
    cluster.now += timedelta(hours=2)
    assert (cluster.run(), cluster.events) == (COMPLETE, WHOLE)


def test_an_unknown_time_zone_fails_before_any_node_moves():
    cluster = Cluster(window=Window(time_zone="Europe/Atlantis"))
    assert (cluster.run(20), cluster.events) == (("Failed", "BadSpec"), [])


def test_a_skipped_node_catches_up_and_the_addons_wait_for_it():
    cluster = Cluster(skip_while_down=("a",))
    cluster["a"].powered = False
    assert (cluster.run(), cluster.events) == (("Succeeded", "AddonsHeld"), [("cp", V34), ("b", V34)])
    cluster["a"].powered = True
    assert (cluster.run(), cluster.events[2:]) == (COMPLETE, [("a", V34), ("addons", V34)])


def test_a_skipped_node_that_the_release_took_down_holds_up_the_next():
    cluster = Cluster(skip_while_down=("a",))
    cluster.run_until(lambda: cluster["a"].rebooting)
    cluster["a"].switch_off()
    assert (cluster.run(), cluster.events) == (("Stalled", "BootOverdue"), WHOLE[:2])


def test_a_node_that_fails_during_the_drains_counts_against_the_limit():
    cluster = Cluster(members=("cp", "a", "b", "c"), max_unavailable=2)
    cluster["a"].fault, cluster["b"].pods = "reboot", ["pod shop/db"]
    cluster.run_until(lambda: (cluster.step("a"), cluster.step("b")) == (Step.BOOT, Step.DRAIN))
    cluster["c"].powered, cluster["b"].pods = False, []
    cluster.run(30)
    assert (cluster.step("b"), cluster.cordoned) == (Step.CHECK_BEFORE, ["a"])


def test_no_node_is_told_to_boot_once_another_has_reported_a_failure():
    cluster = Cluster(max_unavailable=2)
    cluster["a"].pods, cluster["b"].fault = ["pod shop/db"], "reboot"
    cluster.run_until(lambda: (cluster.progress.get("a") and cluster.progress["a"].phase) == "Draining")
    cluster.run_until(lambda: cluster["b"].stage is Stage.ARMED)
    cluster["a"].pods = []
    cluster["b"].note(Stage.FAILED, "rolled back")
    cluster.agent(cluster["b"])
    # Not even while the catalog is away, which otherwise ends no hop.
    cluster.catalog = AWAY
    cluster.run()
    assert (cluster.events, cluster.step("b"), cluster.cordoned) == (WHOLE[:1], Step.HALT, [])


def test_a_reboot_that_never_happens_halts_and_is_disarmed():
    cluster = Cluster()
    cluster["cp"].fault = "reboot"
    assert (cluster.run(), cluster.cordoned, cluster["cp"].stage) == (HOP_FAILED, [], Stage.FAILED)
    assert "it was told to reboot" in cluster.decision.message


@pytest.mark.parametrize("step", [Step.STAGE, Step.BOOT])
def test_a_node_that_returns_late_gets_time_for_its_agent_to_start(step):
    cluster = Cluster()
    cluster.run_until(lambda: cluster["a"].rebooting if step == Step.BOOT else cluster.step("a") == step)
    cluster["a"].switch_off()
    assert cluster.run()[0] == "Stalled"
    cluster["a"].powered, cluster["a"].agent_runs = True, False
    assert cluster.run(20)[0] == "RollingOut"
    cluster["a"].agent_runs = True
    assert (cluster.run(), cluster.events) == (COMPLETE, WHOLE)


def test_a_silent_agent_stalls_the_rollout_until_it_speaks():
    cluster = Cluster()
    cluster["a"].agent_runs = False
    assert (cluster.run(), cluster.cordoned) == (("Stalled", "AgentSilent"), [])
    cluster["a"].agent_runs = True
    assert (cluster.run(), cluster.events) == (COMPLETE, WHOLE)


def test_an_agent_that_dies_between_staging_and_the_drain_costs_no_drain():
    cluster = Cluster()
    cluster.run_until(lambda: "a" in cluster.progress and cluster.progress["a"].phase == "Staged")
    cluster["a"].agent_runs, cluster["a"].pods = False, ["pod shop/db"]
    cluster.run(30)
    assert {cluster.run(1) for _ in range(300)} == {("Stalled", "AgentSilent")}
    assert [name for name, _ in cluster.drains] == ["cp"]
    cluster["a"].agent_runs, cluster["a"].pods = True, []
    assert (cluster.run(), cluster.events) == (COMPLETE, WHOLE)


def test_a_drain_that_is_interrupted_twice_halts():
    cluster = Cluster()
    cluster["a"].pods = ["pod shop/db"]
    for outcome in (("Stalled", "AgentSilent"), HOP_FAILED):
        cluster["a"].agent_runs = True
        cluster.run_until(lambda: cluster.cordoned == ["a"])
        cluster["a"].agent_runs = False
        assert (cluster.run(40), cluster.cordoned) == (outcome, [])
    assert "interrupted a second time: the agent on a has said nothing" in cluster.decision.message
    cluster["a"].agent_runs, cluster["a"].pods = True, []
    cluster.retry("a")
    assert (cluster.run(), cluster.events) == (COMPLETE, WHOLE)


def test_a_clusters_only_node_is_neither_cordoned_nor_drained():
    cluster = Cluster(members=("cp",))
    cluster["cp"].pods = ["pod shop/db: its budget allows no disruption"]
    assert (cluster.run(), cluster.events, cluster.drains) == (COMPLETE, [("cp", V34), ("addons", V34)], {})


def test_staging_may_take_long_for_as_long_as_it_has_news():
    cluster = Cluster()
    cluster.run_until(lambda: cluster["cp"].stage is Stage.STAGING)
    cluster["cp"].fault = "hang"
    for fetched in range(5):
        cluster["cp"].note(Stage.STAGING, f"{fetched} MiB fetched")
        assert cluster.run(150) == ("RollingOut", "Staging")
    assert cluster.run(50) == ("Stalled", "StagingOverdue")


def test_a_stuck_hop_of_a_deleted_upgrade_stalls_the_next():
    cluster = Cluster(members=("cp", "a"))
    cluster.run_until(lambda: cluster["a"].stage is Stage.COMMITTED)
    cluster["a"].fault = "hang"
    cluster.put(replace(cluster.progress["a"].spec, source_ref=SourceRef(name="deleted")))
    cluster["cp"].release = cluster["cp"].annotation = V340
    assert cluster.run() == ("Stalled", "BootOverdue")


def test_time_before_a_controllers_start_counts_against_nobody():
    cluster = Cluster()
    cluster.run_to("cp", Step.BOOT)
    cluster.now += timedelta(days=1)
    cluster.restart_controller()
    cluster.controller()
    assert (cluster.decision.reason, cluster.run()) == ("Booting", COMPLETE)


@pytest.mark.parametrize(("step", "words", "done"), [(Step.STAGE, "before", []), (Step.BOOT, "after", WHOLE[:1])])
def test_a_failing_health_check_halts_and_its_retry_boots_nothing_twice(step, words, done):
    cluster = Cluster()
    cluster.run_to("cp", step)
    cluster.findings = UNHEALTHY
    assert cluster.run(50) == ("RollingOut", "Checking")
    assert (cluster.run(), cluster.events, cluster.cordoned) == (HOP_FAILED, done, [])
    assert f"5m {words} the upgrade: the shop is closed" in cluster.decision.message
    cluster.findings = ()
    cluster.retry("cp")
    assert (cluster.run(), cluster.events) == (COMPLETE, WHOLE)


def test_the_pods_of_a_node_that_was_waited_for_get_their_time_to_start():
    cluster = Cluster()
    cluster.run_to("cp", Step.CHECK_BEFORE)
    cluster["b"].powered, cluster.findings = False, UNHEALTHY
    assert cluster.run() == ("Stalled", "NodeDown")
    cluster["b"].powered = True
    assert cluster.run(20) == ("RollingOut", "Checking")
    cluster.findings = ()
    assert (cluster.run(), cluster.events) == (COMPLETE, WHOLE)


def test_a_node_whose_clock_is_ahead_is_still_missed():
    now = datetime(2030, 1, 1, tzinfo=UTC)
    node = Node(name="a", ready=False, ready_changed="2031-01-01T00:00:00Z")
    assert (
        ClusterState(now=now, watching_since=now - timedelta(hours=1), nodes=(node,)).down([node]).reason == "NodeDown"
    )
