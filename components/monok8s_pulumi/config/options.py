"""Checks a command-line option with the rule of the configuration key that it stands for."""

from collections.abc import Callable

from monok8s.base.errors import Failure
from monok8s.base.schema import Invalid


def option(name: str, text: str, rule: Callable[[str], str]) -> str:
    try:
        return rule(text.strip()) if text else ""
    except Invalid as invalid:
        raise Failure(f"{name}: {invalid.cause}; {invalid.fix}") from None
