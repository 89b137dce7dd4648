import pytest

from monok8s.base.errors import Failure
from monok8s.init.rules.steplist import select

STEPS = ["board", "time-sync", "images", "image-check", "node-ip"]


@pytest.mark.parametrize(
    ("text", "numbers"),
    [
        ("", "12345"),
        ("3", "3"),
        ("-2", "12"),
        ("4-", "45"),
        ("5,1-2, 2", "125"),
        ("Time-Sync", "2"),
        ("time-sync-image-check", "234"),
        ("images-5", "345"),
        ("image-check-", "45"),
    ],
)
def test_a_selection_is_run_in_order_and_once(text, numbers):
    assert select(text, STEPS) == [STEPS[int(number) - 1] for number in numbers]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("0", "from 1 to 5"),
        ("2-6", "from 1 to 5"),
        ("9" * 5000, "from 1 to 5"),
        ("\N{SUPERSCRIPT TWO}", "from 1 to 5"),
        ("3-1", "run backwards"),
        ("imags", "did you mean images"),
    ],
)
def test_a_wrong_selection_runs_nothing(text, message):
    with pytest.raises(Failure, match=message):
        select(text, STEPS)
