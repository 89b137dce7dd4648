import random
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest

from monok8s.base.errors import Failure
from monok8s.model.policy import Window
from monok8s.upgrade.rules.window import DAYS, closed_until, zone

QUARTER = timedelta(minutes=15)
# Each zone on the days of both its changes of the clock. Santiago's skips midnight, and Lord Howe's is half an hour.
CHANGES = {
    "UTC": ["2028-02-29", "2029-12-31"],
    "Asia/Kathmandu": ["2026-06-01"],
    "Europe/Berlin": ["2026-03-29", "2026-10-25"],
    "America/New_York": ["2026-03-08", "2026-11-01"],
    "America/Santiago": ["2026-04-05", "2026-09-06"],
    "Australia/Lord_Howe": ["2026-04-05", "2026-10-04"],
}


def open_quarters(window):
    """Each quarter of an hour of the week, as the wall shows it, found by walking from each opening to its end."""
    start, end = (window.hours or "00:00-00:00").replace("24:00", "00:00").split("-")
    found = set()
    for day in window.days or DAYS:
        wall = datetime.fromisoformat(f"2024-01-0{DAYS.index(day) + 1} {start}")
        while True:
            found.add((wall.weekday(), wall.time()))
            wall += QUARTER
            if f"{wall:%H:%M}" == end:
                break
    return found


@pytest.mark.parametrize(("name", "day"), [(name, day) for name, days in CHANGES.items() for day in days])
def test_it_agrees_with_someone_who_watches_the_wall_clock(name, day):
    noise = random.Random(name + day)
    times = [f"{hour:02}:{minute:02}" for hour in (0, 1, 2, 3, 12, 22, 23) for minute in (0, 30)]
    for _ in range(15):
        hours = noise.choice(["", *[f"{noise.choice(times)}-{noise.choice([*times, '24:00'])}"] * 7])
        window = Window(days=tuple(noise.sample(DAYS, noise.choice([0, 0, 1, 4]))), hours=hours, time_zone=name)
        quarters = open_quarters(window)
        for step in range(-96, 96):
            now = datetime.fromisoformat(day).replace(tzinfo=UTC) + step * QUARTER
            wall = opening = now.astimezone(ZoneInfo(name)).replace(tzinfo=None)
            while (opening.weekday(), opening.time()) not in quarters:
                opening += QUARTER
            found = closed_until(window, now)
            assert (found and found.replace(tzinfo=None)) == (None if opening == wall else opening), (window, now)


@pytest.mark.parametrize(
    ("now", "opening"),
    [
        ("2030-01-04T21:59:59", "2030-01-04T22:00:00+00:00"),
        ("2030-01-04T22:00:00", None),
        ("2030-01-05T03:59:59", None),
        ("2030-01-05T04:00:00", "2030-01-11T22:00:00+00:00"),
        ("2030-01-04T03:00:00", "2030-01-04T22:00:00+00:00"),
    ],
)
def test_a_friday_night_runs_into_saturday(now, opening):
    found = closed_until(Window(days=("Fri",), hours="22:00-04:00"), datetime.fromisoformat(now + "Z"))
    assert (found and found.isoformat()) == opening


@pytest.mark.parametrize("name", ["Europe/Atlantis", "Europe", "../UTC", "x" * 5000, "a\0b"])
def test_what_is_no_time_zone_is_refused(name):
    with pytest.raises(Failure, match="is not a time zone"):
        zone(name)
