"""Mistakes in the configuration, and how they name keys and values."""

import difflib
import re
from collections.abc import Iterable
from typing import NamedTuple

from monok8s.base.errors import Failure

_MAX_SHOWN = 70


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


class Invalid(Exception):
    """One bad value, raised by code that does not know the value's key."""

    def __init__(self, cause: str, fix: str) -> None:
        super().__init__(cause, fix)
        self.cause = cause
        self.fix = fix


def quoted(text: str) -> str:
    """A user's text, short and safe to print on a terminal."""
    if "PRIVATE KEY" in text:
        return "[a private key]"
    escaped = "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text[:_MAX_SHOWN])
    return f'"{escaped}..."' if len(text) > _MAX_SHOWN else f'"{escaped}"'


def child_path(parent: str, key: str) -> str:
    """Spelt as `pulumi config set --path` takes it."""
    if not re.fullmatch(r"[A-Za-z0-9_-]{1,70}", key):
        return f"{parent}[{quoted(key)}]" if parent else quoted(key)
    return f"{parent}.{key}" if parent else key


def nearest(word: str, known: Iterable[str]) -> str | None:
    by_letters = {_letters(name): name for name in known}
    matches = difflib.get_close_matches(_letters(word[:_MAX_SHOWN]), by_letters, n=1, cutoff=0.65)
    return by_letters[matches[0]] if matches else None


def _letters(word: str) -> str:
    return re.sub(r"[\s_-]", "", word).lower()
