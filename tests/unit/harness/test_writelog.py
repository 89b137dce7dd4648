import itertools

import pytest

from support.lab import writelog
from support.lab.writelog import DISCARD, FLUSH, FUA, Flush, Write

OLD = b"." * 4096


def record(path, *entries):
    sectors = [writelog.SUPERBLOCK.pack(writelog.MAGIC, 1, len(entries), 512).ljust(512, b"\0")]
    for flags, first, data in entries:
        sectors.append(writelog.ENTRY.pack(first, len(data) // 512, flags, 0).ljust(512, b"\0"))
        sectors.append(b"" if flags & DISCARD else data)
    path.write_bytes(b"".join(sectors))
    return path


@pytest.fixture
def log(tmp_path):
    flush = (FLUSH, 0, b"")
    return record(tmp_path / "log", (0, 0, b"a" * 1024), (0, 2, b"b" * 512), flush, flush, (0, 5, b"c" * 1024))


def states(log, **options):
    (disk := log.with_name("disk")).write_bytes(OLD)
    return [(state, disk.read_bytes()) for state in writelog.replay(log, disk, **options)]


def test_discards_and_forced_writes_are_read(tmp_path):
    log = record(tmp_path / "log", (DISCARD, 1, bytes(1024)), (FUA, 4, b"a" * 512))
    assert list(writelog.entries(log)) == [Write(512, bytes(1024)), Write(2048, b"a" * 512), Flush()]


def test_a_log_that_is_cut_short_is_refused(log):
    log.write_bytes(log.read_bytes()[:-1])
    with pytest.raises(AssertionError, match="cut short"):
        list(writelog.entries(log))


def test_each_flush_and_the_end_give_a_whole_state_after_the_torn_ones(log):
    found = states(log)
    assert [state[:3] for state, _ in found] == [
        *((0, 0, ""), (1, 0, "cut short"), (1, 0, "garbled"), (2, 1, "")),
        *((2, 2, "cut short"), (2, 2, "garbled"), (3, 2, "")),
    ]
    flushed = b"a" * 1024 + b"b" * 512 + OLD[1536:]
    assert [disk for state, disk in found if not state.tear] == [
        OLD,
        flushed,
        flushed[:2560] + b"c" * 1024 + OLD[3584:],
    ]


@pytest.mark.parametrize("seed", range(20))
def test_a_torn_sector_is_neither_old_nor_new_and_its_neighbours_are_whole(log, seed):
    for _, disk in states(log, seed=seed)[1:3]:
        assert disk[1024:1536] not in (OLD[:512], b"b" * 512)
        assert (disk[:1024], disk[1536:]) == (b"a" * 1024, OLD[1536:])


@pytest.mark.parametrize(("singly", "count"), [(range(0), 7), (range(512), 10)])
def test_the_changed_ranges_cover_every_difference(log, singly, count):
    found = states(log, singly=singly)
    assert len(found) == count
    for (_, before), (state, after) in itertools.pairwise(found):
        assert all(state.touches(at, 1) for at in range(len(OLD)) if before[at] != after[at])
        assert not state.touches(1536, 1024)
