"""Mistakes in the configuration."""

from collections.abc import Iterable
from typing import NamedTuple

from monok8s.base.errors import Failure


class Mistake(NamedTuple):
    path: str
    cause: str
    fix: str

    def __str__(self) -> str:
        return f"{self.path}: {self.cause}; {self.fix}"


class ConfigError(Failure):
    """Every mistake in a configuration."""

    def __init__(self, mistakes: Iterable[Mistake]) -> None:
        self.mistakes = tuple(mistakes)
        count = "1 mistake" if len(self.mistakes) == 1 else f"{len(self.mistakes)} mistakes"
        super().__init__("\n".join([f"the stack's configuration has {count}:", *(f"- {m}" for m in self.mistakes)]))
