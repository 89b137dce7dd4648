"""Kubernetes conditions and time stamps."""

from collections.abc import Sequence
from datetime import UTC, datetime

from monok8s.base.documents import Record


class Condition(Record, frozen=True, kw_only=True, omit_defaults=True):
    type: str
    status: str
    reason: str = ""
    message: str = ""
    last_transition_time: str = ""
    observed_generation: int = 0


def stamp(time: datetime) -> str:
    return time.astimezone(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


def precise_stamp(time: datetime) -> str:
    """A time with microseconds. It sorts as text, and is the only form that a Lease accepts."""
    return time.astimezone(UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")


def updated(
    earlier: Sequence[Condition], truths: dict[str, bool], reason: str, message: str, now: datetime, generation: int = 0
) -> tuple[Condition, ...]:
    """Builds the conditions, keeping the transition time of each whose status has not changed."""
    since = {(condition.type, condition.status): condition.last_transition_time for condition in earlier}
    return tuple(
        Condition(
            type=kind,
            status=str(true),
            reason=reason,
            message=message if true else "",
            last_transition_time=since.get((kind, str(true)), stamp(now)),
            observed_generation=generation,
        )
        for kind, true in truths.items()
    )
