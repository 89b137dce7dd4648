from unittest.mock import Mock

import pytest

from monok8s.base import retry
from monok8s.base.errors import Failure, Unreachable
from monok8s.base.retry import once_reachable
from unit.workstation.fakes import Clock


@pytest.fixture(autouse=True)
def clock(monkeypatch):
    monkeypatch.setattr(retry, "time", clock := Clock())
    return clock


def test_a_device_that_comes_back_is_waited_for():
    assert once_reachable(Mock(side_effect=[Unreachable("away")] * 100 + ["here"])) == "here"


def test_a_device_that_stays_away_is_given_up_with_the_cause():
    with pytest.raises(Failure, match=r"no route\. Gave up after 300 s"):
        once_reachable(Mock(side_effect=Unreachable("no route")))


def test_any_other_failure_is_final():
    with pytest.raises(Failure, match="refused"):
        once_reachable(Mock(side_effect=[Failure("refused"), "here"]))


def test_the_pauses_grow_and_the_last_error_is_raised(clock):
    with pytest.raises(OSError, match="third"):
        retry.retry(Mock(side_effect=[OSError(), OSError(), OSError("third")]), OSError, tries=3, interval=1, backoff=3)
    assert clock.now == 1 + 3


def test_the_caller_may_lengthen_a_pause(clock):
    assert retry.retry(Mock(side_effect=[OSError(), "done"]), OSError, pause=lambda *_: 30) == "done"
    assert clock.now == 30


def test_one_attempt_follows_the_deadline(clock):
    assert [clock.now for _ in retry.attempts(3, interval=2)] == [0, 2, 4]
