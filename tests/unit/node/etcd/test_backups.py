import io
from datetime import UTC, datetime, timedelta

import pytest

from monok8s.base import files, paths
from monok8s.base.errors import Failure
from monok8s.base.units import MIB
from monok8s.etcd import backups as host
from monok8s.etcd import client as etcd
from monok8s.etcd.rules import backups
from monok8s.etcd.rules.backups import PKI_FILES, Schedule
from monok8s_pulumi.device import backupfile

NOW = datetime(2030, 1, 1, tzinfo=UTC)


def taken(hours_ago, cause="scheduled"):
    return backups.described(backups.name_of(NOW - timedelta(hours=hours_ago), cause, "v1.34.3"), 1)


@pytest.mark.parametrize(
    ("stored", "keep", "due"),
    [
        ([], 7, True),
        ([], 0, False),
        ([taken(23)], 7, False),
        ([taken(24)], 7, True),
        ([taken(1, "upgrade")], 7, True),
        ([taken(-900)], 7, True),
    ],
)
def test_when_a_snapshot_is_due(stored, keep, due):
    assert backups.is_due(Schedule(keep=keep), stored, NOW) == due


def test_each_cause_keeps_its_newest_and_one_from_a_wrong_clock_goes_first():
    kept = [
        taken(24),
        taken(48),
        taken(1, "upgrade"),
        taken(2, "upgrade"),
        taken(999, "restore"),
        taken(9, "restore"),
        taken(5, "later"),
    ]
    surplus = [taken(72), taken(-900), taken(3, "upgrade")]
    assert set(backups.surplus(Schedule(keep=2), kept + surplus, NOW)) == set(surplus)


@pytest.fixture
def healthy(rig, monkeypatch):
    monkeypatch.setattr(etcd, "unready", lambda: None)
    for name in PKI_FILES:
        files.write(paths.PKI / name, name)
    return rig


def test_the_chore_takes_one_and_then_none(healthy):
    for _ in range(2):
        host.tend(healthy.machine)
        assert [file.read_text() for file in paths.BACKUPS.glob("*.db")] == ["snapshot"]


def test_a_snapshot_that_fails_or_does_not_fit_costs_no_earlier_one(healthy, monkeypatch):
    files.save(paths.BACKUP_SCHEDULE, Schedule(keep=1))
    files.write(paths.BACKUPS / "20200101T000000Z-scheduled-v1.34.0.db", "old")
    monkeypatch.setattr(etcd, "snapshot", lambda file: (file.write_text("half"), etcd.run("false")))
    with pytest.raises(Failure, match="exit code"):
        host.tend(healthy.machine)
    healthy.free = 0
    with pytest.raises(Failure, match="0 MiB free"):
        host.tend(healthy.machine)
    assert [file.read_text() for file in paths.BACKUPS.iterdir()] == ["old"]


def test_a_snapshot_is_sent_with_the_keys_of_its_day_and_they_are_pruned_with_it(healthy):
    files.save(paths.BACKUP_SCHEDULE, Schedule(keep=1))
    for kind in ("db", "json"):
        files.write(paths.BACKUPS / f"20200101T000000Z-scheduled-v1.34.0.{kind}", "old")
    file = host.take(healthy.machine, "scheduled")
    files.write(paths.PKI / "ca.key", "another")
    host.send(file.name, out := io.BytesIO())
    assert backupfile.received(out.getvalue()).pki["ca.key"] == b"ca.key"
    assert sorted(paths.BACKUPS.iterdir()) == [file, file.with_suffix(".json")]
    assert file.with_suffix(".json").stat().st_mode & 0o777 == 0o600


@pytest.mark.parametrize(("free", "memory"), [(0, True), (100 * MIB, False)])
def test_a_backup_needs_room_for_one_snapshot_in_memory_or_on_the_disk(healthy, monkeypatch, free, memory):
    healthy.free = free
    monkeypatch.setattr(host, "_fits_in_memory", lambda _: memory)
    host.send("", out := io.BytesIO())
    assert backupfile.received(out.getvalue()).snapshot == b"snapshot"


def test_what_is_sent_is_what_is_received_and_leaves_nothing_behind(healthy):
    host.send("", out := io.BytesIO())
    assert backupfile.received(out.getvalue())[:2] == (b"snapshot", {name: name.encode() for name in PKI_FILES})
    assert [*paths.BACKUPS.glob("*"), *paths.RUN.glob("*/*")] == []
    with pytest.raises(Failure, match="cut off"):
        backupfile.received(out.getvalue()[:-1])
    with pytest.raises(Failure, match="there is no snapshot"):
        host.send("../../../etc/shadow", out)
