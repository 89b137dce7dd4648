"""What a type in the schema can ask of the reader. Both kinds of function may raise Invalid."""

from collections.abc import Callable

from msgspec import Meta


def rule(check: Callable[[str], object]) -> Meta:
    """Turns text into its normal value."""
    return Meta(extra={"rule": check})


def reshaped(change: Callable[[object], object]) -> Meta:
    """Turns a shorthand into the list or map that it stands for, before that is read."""
    return Meta(extra={"reshape": change})
