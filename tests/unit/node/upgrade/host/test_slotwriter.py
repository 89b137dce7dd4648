import itertools
import os
import random
from types import SimpleNamespace

import pytest

from monok8s.base.errors import Failure
from monok8s.base.units import MIB
from monok8s.boot import disk as disks
from monok8s.boot.rules.layout import Partition
from monok8s.etcd.rules import pacing
from monok8s.etcd.rules.pacing import BLOCK, PROFILES, Fsyncs
from monok8s.upgrade.host import pacing as paces
from monok8s.upgrade.host.pacing import Pace
from monok8s.upgrade.host.slot_writer import SlotWriter
from support.bundles import flipped

SLOT = Partition("rootfsB", 2 * BLOCK, MIB)
OLD = random.Random(1).randbytes(SLOT.start + SLOT.size + BLOCK)


@pytest.fixture
def path(tmp_path):
    (tmp_path / "disk").write_bytes(OLD)
    return tmp_path / "disk"


@pytest.fixture
def calls(monkeypatch):
    """The size of each write, and None for each sync."""
    made, pwrite = [], os.pwrite
    monkeypatch.setattr(os, "pwrite", lambda *given: made.append(len(given[1])) or pwrite(*given))
    monkeypatch.setattr(os, "fdatasync", lambda _: made.append(None))
    return made


def put(path, offset, data, profile="fast"):
    with disks.opened(path) as disk:
        writer = SlotWriter(disk, SLOT, Pace(profile, lambda: None))
        writer.put(offset, data)
        assert writer.read(offset, len(data)) == data
        return writer.written


@pytest.mark.parametrize("seed", range(10))
def test_just_the_blocks_that_differ_are_written_and_the_last_write_is_synced(path, calls, seed):
    chance = random.Random(seed)
    wanted, changed = OLD[SLOT.start :][: SLOT.size], chance.sample(range(SLOT.size // BLOCK), 30)
    for block in changed:
        wanted = flipped(wanted, block * BLOCK + chance.randrange(BLOCK))
    assert put(path, 0, wanted, chance.choice(list(PROFILES))) == sum(filter(None, calls)) == 30 * BLOCK
    assert (path.read_bytes(), calls[-1]) == (OLD[: SLOT.start] + wanted + OLD[-BLOCK:], None)


def test_what_is_right_is_not_even_synced(path, calls):
    assert (put(path, 100, OLD[SLOT.start + 100 :][:500_000]), calls) == (0, [])


@pytest.mark.parametrize("profile", ["balanced", "safe"])
def test_a_gentle_profile_syncs_each_small_piece(path, calls, profile):
    put(path, 0, bytes(MIB), profile)
    piece = PROFILES[profile].quickest.piece
    assert calls == [piece, None] * (MIB // piece)


@pytest.mark.parametrize("offset", [-1, SLOT.size - 9])
def test_nothing_is_written_outside_the_partition(path, offset):
    with pytest.raises(Failure, match="do not fit rootfsB"):
        put(path, offset, bytes(10))
    assert path.read_bytes() == OLD


def gaits(monkeypatch, profile, answers):
    """After each of etcd's answers but the first."""
    monkeypatch.setattr(paces, "time", SimpleNamespace(monotonic=itertools.count().__next__, sleep=lambda _: None))
    pace = Pace(profile, iter(answers).__next__)
    for _ in answers[1:]:
        with pace.using_the_disk():
            pass
        yield pace.write_rate


@pytest.mark.parametrize("name", ["balanced", "safe"])
def test_it_slows_down_as_etcds_syncs_do_and_recovers(monkeypatch, name):
    means = [0.002] + [0.02] * 5 + [0.002] * 40
    answers = [Fsyncs(seconds * 10, 10 * n) for n, seconds in enumerate(itertools.accumulate(means), 1)]
    seen, profile = list(gaits(monkeypatch, name, answers)), PROFILES[name]
    assert (seen[0].piece * 2, seen[0].rest / 2) == profile.quickest
    assert (seen[4], seen[-1]) == (profile.slowest, profile.quickest)


def test_an_etcd_that_stops_answering_gets_the_most_room_and_one_that_restarts_is_watched_again(monkeypatch):
    seen = list(gaits(monkeypatch, "balanced", [Fsyncs(2, 1000), None, Fsyncs(0, 0), Fsyncs(0.02, 10)]))
    assert seen[0] == seen[1] == PROFILES["balanced"].slowest
    assert seen[2].rest < seen[1].rest


def test_etcds_metrics_are_read():
    name = b"etcd_disk_wal_fsync_duration_seconds"
    text = b'%s_bucket{le="1"} 7\n%s_sum 1.5e-02\n%s_count 7\n' % (name, name, name)
    assert (pacing.fsyncs_in(text), pacing.fsyncs_in(b"<html>")) == (Fsyncs(0.015, 7), None)
