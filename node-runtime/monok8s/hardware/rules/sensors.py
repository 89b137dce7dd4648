"""The readings of a board's sensors."""

from monok8s.base.documents import Record


class Wear(Record, frozen=True, kw_only=True):
    # An upper bound, in steps of ten.
    used_percent: int
    reserve_low: bool = False

    @property
    def is_worn_out(self) -> bool:
        return self.used_percent >= 100 or self.reserve_low


class Temperature(Record, frozen=True, kw_only=True):
    sensor: str
    celsius: float
    # The temperature at which the kernel throttles or shuts down.
    limit: float | None = None
