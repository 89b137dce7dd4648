"""Rules for days, hours, time zones and durations. Each returns what the OSUpgrade takes, or raises Invalid."""

import re
import zoneinfo
from functools import cache

import msgspec

from monok8s.base.schema import Invalid, nearest, quoted
from monok8s.model import policy
from monok8s.upgrade.rules.window import DAYS

_FULL_DAYS = ("monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday")
_DASH = r"\s*(?:[-\u2013\u2014]|\bto\b)\s*"
_TIME = r"([0-9]{1,2}):([0-5][0-9])"
_UNITS = ("h|hrs?|hours?", "m|mins?|minutes?", "s|secs?|seconds?")
_DURATION = "".join(f"(?:([0-9]+)(?:{unit}))?" for unit in _UNITS)


def days(value: object) -> list[str]:
    """Spells out ranges, which may run over the week's end, and gives each day once, in the week's order."""
    fix = "write days such as [Sat, Sun], or a range such as Mon-Fri"
    items = value if isinstance(value, list) else [value]
    if not all(isinstance(item, str) and item.strip(", ") for item in items):
        raise Invalid("holds something that is not a day's name", fix)
    chosen: set[int] = set()
    unknown: list[str] = []
    for word in filter(None, map(str.strip, ",".join(map(str, items)).split(","))):
        ends = [_day(end) for end in re.split(_DASH, word.lower()[:70])]
        first, last = ends[0], ends[-1]
        if first is None or last is None or len(ends) > 2:
            unknown.append(quoted(word))
        else:
            chosen.update((first + step) % 7 for step in range((last - first) % 7 + 1))
    if unknown:
        raise Invalid(f"{', '.join(unknown[:7])} {'is not a day' if len(unknown) == 1 else 'are not days'}", fix)
    return [DAYS[index] for index in sorted(chosen)]


def _day(word: str) -> int | None:
    return next((index for index, full in enumerate(_FULL_DAYS) if len(word) > 1 and full.startswith(word)), None)


def hours(text: str) -> str:
    if match := re.fullmatch(_TIME + _DASH + _TIME, text):
        start, end = f"{match[1]:0>2}:{match[2]}", f"{match[3]:0>2}:{match[4]}"
        if start < "24:00" and end <= "24:00":
            return f"{start}-{end}"
    raise Invalid(f"{quoted(text)} is not a span of hours", "write two times on the 24-hour clock, as in 22:00-04:00")


@cache
def _zones() -> dict[str, str]:
    # `localtime` is this workstation's own zone, which a node does not know.
    return {name.lower(): name for name in sorted(zoneinfo.available_timezones() - {"localtime"})}


def time_zone(text: str) -> str:
    if found := _zones().get(text.lower().replace(" ", "_")):
        return found
    # Etc/GMT+2 is two hours behind UTC, so it is no help to someone who wrote GMT+2.
    places = [name for name in _zones().values() if not re.search("[0-9]", name)]
    by_city = {name.rpartition("/")[2]: name for name in places}
    near = nearest(text, places) if "/" in text else by_city.get(nearest(text, by_city) or "")
    fix = f"did you mean {near}?" if near and not re.search("[0-9]", text) else "use an IANA name such as Europe/Berlin"
    raise Invalid(f"{quoted(text)} is not a time zone", fix)


def duration(text: str) -> str:
    if re.fullmatch(r"0*[1-9][0-9]*", text):
        raise Invalid(f"{quoted(text)} has no unit", f"write {text}s for seconds or {text}m for minutes")
    fix = "write whole hours, minutes and seconds, as in 90s, 5m or 1h30m"
    match = re.fullmatch(_DURATION, re.sub(r"(?<![0-9]) | (?![0-9])", "", text.lower()))
    if not match and text.strip("0"):
        raise Invalid(f"{quoted(text)} is not a duration", fix)
    counts = match.groups("0") if match else "000"
    normal = "".join(f"{int(count)}{unit}" for count, unit in zip(counts, "hms", strict=True) if int(count))
    if not normal:
        raise Invalid("is zero, which would expire at once", "give a time such as 5m, or remove it for the default")
    try:
        msgspec.convert(normal, policy.Duration)
    except msgspec.ValidationError:
        raise Invalid(f"{quoted(text)} is too long", "use at most 999h, 9999m or 99999s") from None
    return normal


def interval(text: str) -> str:
    if policy.duration(normal := duration(text)).total_seconds() < 60:
        raise Invalid(f"{quoted(text)} is too short", "use at least 1m")
    return normal
