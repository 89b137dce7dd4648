"""Helpers for the code that components run on Pulumi's outputs."""

from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, TypeVar

import pulumi

from monok8s.base.errors import Failure

T = TypeVar("T")


def _is_pending(argument: object) -> bool:
    return isinstance(argument, pulumi.Output | Awaitable)


def call(
    function: Callable[..., pulumi.Input[T]], /, *positional: object, wait_for: Sequence[object] = (), **named: object
) -> pulumi.Output[T]:
    """Calls `function` with the value of each argument that is an Output. Other arguments are passed as they are.

    The result is unknown or secret if any argument is, or any Output in `wait_for`, whose values are not passed.
    """
    arguments = [*positional, *named.values()]
    pending = [argument for argument in arguments if _is_pending(argument)]

    def with_values(results: list[Any]) -> pulumi.Input[T]:
        resolved = iter(results)
        values = [next(resolved) if _is_pending(argument) else argument for argument in arguments]
        return function(*values[: len(positional)], **dict(zip(named, values[len(positional) :], strict=True)))

    return pulumi.Output.all(*pending, *wait_for).apply(with_values)


@contextmanager
def as_run_error(prefix: str = "", *also: type[Exception]) -> Iterator[None]:
    """Turns a Failure, or one of `also`, into the error that Pulumi prints with no traceback."""
    caught: tuple[type[Exception], ...] = (Failure, *also)
    try:
        yield
    except caught as failure:
        raise pulumi.RunError(f"{prefix}: {failure}" if prefix else str(failure)) from None
