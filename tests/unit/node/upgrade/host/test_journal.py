import pytest

from monok8s.base import documents
from monok8s.base.errors import Failure
from monok8s.model.slot import Slot
from monok8s.upgrade.rules.journal import Journal, Recovery, Stage, recovery

A, B = Slot.A, Slot.B
STORED = b'{"format":1,"stage":"trial","attempt":"t","release":"new","slot":"B","fromRelease":"old","armedInBoot":"1"}'


def hop(stage):
    return Journal(stage=stage, attempt="t", release="new", slot=B, from_release="old", armed_in_boot="1")


@pytest.mark.parametrize("stage", [Stage.ARMED, Stage.TRIAL])
@pytest.mark.parametrize(
    ("booted", "committed", "boot_id", "expected"),
    [
        (A, A, "1", Recovery.NOTHING),
        (B, A, "2", Recovery.BEGIN_TRIAL),
        (B, B, "2", Recovery.NOTE_COMMIT),
        (A, A, "2", Recovery.ROLL_BACK),
        (A, B, "2", Recovery.ROLL_BACK),
    ],
)
def test_a_boot_settles_an_armed_hop_by_the_slots(stage, booted, committed, boot_id, expected):
    assert recovery(hop(stage), booted=booted, committed=committed, boot_id=boot_id) is expected


@pytest.mark.parametrize("stage", [None, Stage.STAGING, Stage.STAGED, Stage.COMMITTED, Stage.FINISHED, Stage.FAILED])
def test_nothing_rolls_back_before_arming_or_after_the_commit(stage):
    assert recovery(stage and hop(stage), booted=A, committed=B, boot_id="2") is Recovery.NOTHING


def test_the_old_slot_reads_a_journal_with_a_later_releases_fields():
    assert documents.decode(STORED[:-1] + b',"added":[1]}', Journal, "the journal") == hop(Stage.TRIAL)


@pytest.mark.parametrize(
    ("data", "message"),
    [(b'{"format":2}', "has format 2"), (STORED[:-9], "cannot be read"), (b"", "cannot be read"), (b"[]", "cannot be")],
)
def test_a_journal_that_cannot_be_understood_is_an_error(data, message):
    with pytest.raises(Failure, match=f"the journal {message}"):
        documents.decode(data, Journal, "the journal")
