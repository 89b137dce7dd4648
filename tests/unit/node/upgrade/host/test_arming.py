"""From a staged slot through the reboot, to the commit or the rollback."""

import pytest

from monok8s.base import files, paths
from monok8s.base.errors import Failure, Unreachable
from monok8s.boot import disk as disks
from monok8s.cluster import kubeadm
from monok8s.etcd import backups
from monok8s.etcd import client as etcd
from monok8s.etcd.rules.quorum import Member
from monok8s.model.slot import Slot
from monok8s.upgrade.host import arm as arming
from monok8s.upgrade.host import journal, trial
from monok8s.upgrade.rules.journal import Stage


@pytest.fixture(autouse=True)
def _staged(rig):
    rig.stage()


def failing(error):
    def fail(*_):
        raise error

    return fail


@pytest.mark.parametrize("rig", Slot, indirect=True)
@pytest.mark.parametrize("same_minor", [True, False])
def test_a_committed_trial_stays_and_falls_back_only_within_a_minor(rig, same_minor):
    if not same_minor:
        journal.update(from_release="v1.33.4+00000000")
    rig.arm()
    assert (rig.done[-1], rig.boot_state.committed, (paths.UPGRADE_DIRECTORY / "snapshot.db").exists()) == (
        "reboot",
        rig.home,
        True,
    )
    assert (rig.reboot(), rig.journal.stage) == (rig.home.other, Stage.TRIAL)
    trial.commit(rig.machine)
    trial.close(rig.machine)
    assert (rig.reboot(), rig.journal.stage) == (rig.home.other, Stage.FINISHED)
    assert rig.boot_state.fallback == (rig.home if same_minor else None)


def test_a_trial_that_ends_before_its_commit_is_rolled_back_with_its_last_words(rig):
    before = etcd.MANIFEST.read_text()
    rig.arm()
    rig.reboot()
    files.write(etcd.MANIFEST, "new")
    files.write(paths.ETCD / "member/db", "written in the trial")
    files.write(paths.TRIAL_LOGS / "kubelet.log", "unknown flag\n")
    journal.update(detail="waiting for kubelet", suspect="kubelet")
    assert (rig.reboot(), rig.journal.stage) == (Slot.A, Stage.FAILED)
    assert rig.journal.detail == "the trial boot was rolled back; it ended waiting for kubelet"
    assert rig.journal.last_log == ("kubelet.log: unknown flag",)
    assert (etcd.MANIFEST.read_text(), (paths.ETCD / "member/db").read_text()) == (before, "written in the trial")
    rig.assert_safe_at_home()


def test_a_retry_after_a_rollback_fetches_no_image(rig):
    rig.arm()
    assert [rig.reboot(), rig.reboot()] == [Slot.B, Slot.A]
    rig.depot.asked.clear()
    rig.stage(attempt="2")
    rig.arm(attempt="2")
    assert (rig.reboot(), [file for file in rig.depot.asked if file.endswith(".zst")]) == (Slot.B, [])


def test_a_commit_that_the_journal_missed_is_not_rolled_back(rig):
    rig.arm()
    rig.reboot()
    with disks.opened(paths.DISK) as disk:
        disk.set_boot_state(disk.boot_state()._replace(committed=Slot.B))
    assert (rig.reboot(), rig.journal.stage) == (Slot.B, Stage.COMMITTED)


@pytest.mark.parametrize("step", arming.STEPS)
def test_an_arm_that_is_killed_goes_on_when_asked_again(rig, cut_before, step):
    cut_before(step, rig.arm)
    rig.arm()
    assert (rig.done.count("reboot"), rig.reboot(), rig.journal.stage) == (1, Slot.B, Stage.TRIAL)


@pytest.mark.parametrize("step", arming.STEPS)
def test_a_power_cut_while_arming_leaves_it_staged_rolled_back_or_on_trial(rig, cut_before, new_bundle, step):
    cut_before(step, rig.arm)
    expected = {"mark-trial": (Slot.A, Stage.FAILED), "reboot": (Slot.B, Stage.TRIAL)}
    assert (rig.reboot(), rig.journal.stage) == expected.get(step, (Slot.A, Stage.STAGED))
    assert rig.holds(new_bundle)
    rig.assert_safe_at_home()


@pytest.mark.parametrize("step", arming.STEPS)
def test_a_hop_that_is_called_off_never_boots(rig, cut_before, step):
    cut_before(step, rig.arm)
    arming.disarm(rig.machine, rig.request())
    # Until the journal is open nothing has failed, and status has nothing to show.
    assert (rig.journal and rig.journal.stage) == (Stage.FAILED if step in ("mark-trial", "reboot") else None)
    rig.assert_safe_at_home()


def test_a_trial_that_has_begun_is_not_called_off(rig):
    rig.arm()
    rig.reboot()
    arming.disarm(rig.machine, rig.request())
    assert rig.journal.stage is Stage.TRIAL


def test_a_data_partition_that_has_filled_up_since_the_stage_is_refused(rig):
    rig.free = 1 << 20
    with pytest.raises(Failure, match="the data partition has 1 MiB free"):
        rig.arm()
    assert (rig.journal.stage, "reboot" in rig.done) == (Stage.FAILED, False)
    assert "etcd's snapshot" in rig.journal.detail
    rig.assert_safe_at_home()


def test_there_is_no_reboot_without_a_snapshot(rig, monkeypatch):
    monkeypatch.setattr(etcd, "snapshot", failing(Failure("etcdctl failed")))
    with pytest.raises(Failure, match="etcdctl failed"):
        rig.arm()
    assert (rig.journal.stage, "reboot" in rig.done) == (Stage.FAILED, False)
    rig.assert_safe_at_home()


def test_an_api_that_is_away_only_delays(rig, monkeypatch):
    with monkeypatch.context() as patch, pytest.raises(Unreachable):
        patch.setattr(kubeadm, "live_configuration", failing(Failure("the API does not answer")))
        rig.arm()
    rig.arm()
    assert rig.reboot() is Slot.B


def test_what_another_attempt_staged_is_not_armed(rig):
    with pytest.raises(Failure, match="is not staged"):
        rig.arm(attempt="2")
    rig.assert_safe_at_home()


def test_no_control_plane_reboots_while_another_member_is_down(rig):
    rig.members += [Member(name=name, id="", address="", healthy=name == "cp2") for name in ("cp2", "cp3")]
    with pytest.raises(Unreachable, match="with cp3 down"):
        rig.arm()
    assert (rig.journal.stage, "reboot" in rig.done) == (Stage.STAGED, False)


def test_the_snapshot_before_an_upgrade_is_kept_among_the_backups(rig):
    rig.arm()
    assert [(snapshot.cause, snapshot.version) for snapshot in backups.listed()] == [("upgrade", "v1.34.0")]
