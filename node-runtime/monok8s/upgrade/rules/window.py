"""Says when a maintenance window is open. Its hours are local wall-clock time, across daylight saving changes."""

from collections.abc import Iterator
from datetime import datetime, time, timedelta
from typing import get_args
from zoneinfo import ZoneInfo

from monok8s.base.errors import Failure
from monok8s.model.policy import Day, Window

DAYS: tuple[Day, ...] = get_args(Day)


def zone(name: str) -> ZoneInfo:
    try:
        return ZoneInfo(name or "UTC")
    except (LookupError, ValueError, OSError):
        raise Failure(f"{name[:70]!r} is not a time zone; use an IANA name such as Europe/Berlin") from None


def _openings(window: Window, local: datetime) -> Iterator[tuple[datetime, datetime]]:
    """Yields the start and end of each opening, from yesterday's on."""
    start, end = (
        timedelta(hours=int(text[:2]), minutes=int(text[3:])) for text in (window.hours or "00:00-24:00").split("-")
    )
    if end <= start:
        end += timedelta(days=1)
    for offset in range(-1, 8):
        midnight = datetime.combine(local.date() + timedelta(days=offset), time(), local.tzinfo)
        if not window.days or DAYS[midnight.weekday()] in window.days:
            yield midnight + start, midnight + end


def closed_until(window: Window, now: datetime) -> datetime | None:
    """When the window next opens, or None if it is open."""
    local = now.astimezone(zone(window.time_zone))
    start = next(start for start, end in _openings(window, local) if local < end)
    return start if local < start else None
