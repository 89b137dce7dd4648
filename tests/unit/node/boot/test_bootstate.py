import itertools
import os

import pytest

from monok8s.base.errors import Failure
from monok8s.boot import disk as disks
from monok8s.boot.rules import bootstate
from monok8s.boot.rules.bootstate import BAD, COPIES, ERASED, TRIAL, BootState, bad_mark, trial_mark
from monok8s.model.slot import Slot
from support.bundles import flipped

A, B = Slot.A, Slot.B
OLD, NEW = BootState(A, None, "n"), BootState(B, A, "n")
TORN = flipped(OLD.pack(), 300)


def test_a_record_has_the_bytes_that_u_boot_imports():
    body = b"mk_committed=B\0mk_fallback=A\0mk_format=1\0mk_install=n\0"
    assert NEW.pack() == bytes.fromhex("6b5bf791") + body.ljust(508, b"\0")
    assert trial_mark(B) == bytes.fromhex("5c10341c") + b"mk_trial=B".ljust(508, b"\0")


def test_records_lie_where_the_firmware_looks():
    offsets = (bootstate.IDENTITY, *COPIES, TRIAL, BAD[A], BAD[B], bootstate.INSTALLED)
    assert offsets == (0, 0x400000, 0x800000, 0xC00000, 0x1000000, 0x1400000, 0x1800000)


@pytest.mark.parametrize("sector", [ERASED, b"\xff" * 512, TORN, OLD.pack()[:511], b""], ids=range(5))
def test_an_erased_or_torn_sector_holds_nothing(sector):
    assert bootstate.unpack(sector) == {}


def test_a_record_that_does_not_fit_is_refused():
    with pytest.raises(ValueError, match="one sector"):
        bootstate.pack(device="x" * 500)


def boot(sectors, *, writable=True):
    def erase(offset):
        if writable:
            sectors[offset] = ERASED

    return bootstate.choose(lambda offset: sectors.get(offset, ERASED), erase)


CHOICES = {
    "committed": ({COPIES[0]: NEW.pack()}, (B, False)),
    "first copy wins": ({COPIES[0]: NEW.pack(), COPIES[1]: OLD.pack()}, (B, False)),
    "first copy torn": ({COPIES[0]: TORN, COPIES[1]: NEW.pack()}, (B, False)),
    "torn trial": ({COPIES[0]: OLD.pack(), TRIAL: flipped(trial_mark(B), 99)}, (A, False)),
    "fallback": ({COPIES[0]: NEW.pack(), BAD[B]: bad_mark(B)}, (A, False)),
    "bad fallback": ({COPIES[0]: NEW.pack(), BAD[A]: bad_mark(A)}, (B, False)),
    "both bad": ({COPIES[0]: NEW.pack(), BAD[A]: bad_mark(A), BAD[B]: bad_mark(B)}, None),
    "bad with no fallback": ({COPIES[0]: OLD.pack(), BAD[A]: bad_mark(A)}, None),
    "no state": ({COPIES[0]: TORN, TRIAL: trial_mark(B)}, None),
    "later format": ({COPIES[0]: bootstate.pack(format="2", committed="A")}, None),
}


@pytest.mark.parametrize("case", CHOICES)
def test_a_boot_that_is_no_trial_chooses_without_writing(case):
    before, expected = CHOICES[case]
    sectors = dict(before)
    assert boot(sectors) == expected
    assert sectors == before


def test_a_trial_is_started_once():
    sectors = {COPIES[0]: OLD.pack(), TRIAL: trial_mark(B)}
    assert [boot(sectors), boot(sectors)] == [(B, True), (A, False)]


def test_a_trial_that_cannot_be_erased_is_not_started():
    assert boot({COPIES[0]: OLD.pack(), TRIAL: trial_mark(B)}, writable=False) == (A, False)


@pytest.fixture
def disk(tmp_path):
    (tmp_path / "disk").touch()
    os.truncate(tmp_path / "disk", 320 << 20)
    with disks.opened(tmp_path / "disk") as opened:
        yield opened


LATER = bootstate.pack(format="1", committed="A", install="n", added="by a later release")
STARTS = {
    "equal": (OLD.pack(), OLD.pack()),
    "first torn": (TORN, OLD.pack()),
    "second torn": (OLD.pack(), TORN),
    "second stale": (OLD.pack(), BootState(B, None, "n").pack()),
    "only the first, with unknown fields": (LATER, TORN),
    "only the second, with unknown fields": (TORN, LATER),
}


def tear(disk, count):
    writes = itertools.count(1)

    def write(offset, data):
        torn = next(writes) == count
        disks.Disk.write(disk, offset, data[:20].ljust(512, b"\xff") if torn else data)
        if torn:
            raise InterruptedError

    disk.write = write


@pytest.mark.parametrize("start", STARTS)
def test_a_torn_write_leaves_the_old_or_the_new_state(disk, start):
    seen = []
    for count in itertools.count(1):
        tear(disk, 0)
        for offset, record in zip(COPIES, STARTS[start], strict=True):
            disk.write_record(offset, record)
        tear(disk, count)
        try:
            disk.set_boot_state(NEW)
            break
        except InterruptedError:
            seen.append(disk.boot_state())
    assert seen == [OLD] * (1 if start == "equal" else 2) + [NEW]
    assert [disk.read_record(offset) for offset in COPIES] == [NEW.pack()] * 2


def test_a_disk_that_drops_writes_fails_the_commit(disk):
    disk.set_boot_state(OLD)
    disk.write = lambda offset, data: None
    with pytest.raises(Failure, match="does not read back"):
        disk.set_boot_state(NEW)


def test_two_damaged_copies_are_an_error(disk):
    with pytest.raises(Failure, match="both copies"):
        disk.boot_state()
