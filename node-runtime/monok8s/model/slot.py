"""The two slots, each of which can hold a release."""

from enum import StrEnum


class Slot(StrEnum):
    A = "A"
    B = "B"

    @property
    def other(self) -> "Slot":
        return Slot.B if self is Slot.A else Slot.A
