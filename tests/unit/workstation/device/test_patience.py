from unittest.mock import Mock

import pytest

from monok8s.base.errors import Failure, Unreachable
from monok8s_pulumi.device.patience import once_reachable

pytestmark = pytest.mark.usefixtures("clock")


def test_a_device_that_comes_back_is_waited_for():
    assert once_reachable(Mock(side_effect=[Unreachable("away")] * 100 + ["here"])) == "here"


def test_a_device_that_stays_away_is_given_up_with_the_cause():
    with pytest.raises(Failure, match=r"no route\. Gave up after 300 s"):
        once_reachable(Mock(side_effect=Unreachable("no route")))


def test_any_other_failure_is_final():
    with pytest.raises(Failure, match="refused"):
        once_reachable(Mock(side_effect=[Failure("refused"), "here"]))
