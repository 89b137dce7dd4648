"""A benchmark's result: what was measured, beside what, and whether the target holds."""

import time
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import median


def timed(action):
    began = time.monotonic()
    action()
    return time.monotonic() - began


def spread(values, unit):
    middle = f"{median(values):.4g} {unit}"
    return middle if min(values) == max(values) else f"{middle} ({min(values):.4g} to {max(values):.4g})"


@dataclass(frozen=True)
class Figure:
    """One value for each run. The bounds are on the ratio of the medians, or without a peer on the median itself."""

    name: str
    unit: str
    ours: Sequence[float]
    peer: str = ""
    peers: Sequence[float] = ()
    at_most: float | None = None
    at_least: float | None = None

    @property
    def value(self):
        return median(self.ours) / median(self.peers) if self.peers else median(self.ours)

    @property
    def missed(self):
        return (self.at_most is not None and self.value > self.at_most) or self.value < (self.at_least or 0)

    def __str__(self):
        line = f"{self.name}: {spread(self.ours, self.unit)}"
        if self.peers:
            line += f"; {self.peer}: {spread(self.peers, self.unit)}; ratio {self.value:.3g}"
        for word, bound in (("at most", self.at_most), ("at least", self.at_least)):
            if bound is not None:
                line += f"; target {word} {bound:.3g}: {'MISSED' if self.missed else 'met'}"
        return line
