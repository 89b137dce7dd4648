"""Helpers for the code that components run on Pulumi's outputs."""

from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, TypeVar

import pulumi

from monok8s.base.errors import Failure

T = TypeVar("T")


def call(
    function: Callable[..., pulumi.Input[T]], /, *, wait_for: Sequence[object] = (), **arguments: object
) -> pulumi.Output[T]:
    """Calls `function` by keyword, with the value of each argument that is an Output. Others are passed as they are.

    The result is unknown or secret if any argument is, or any Output in `wait_for`, whose values are not passed.
    """
    outputs = {name: value for name, value in arguments.items() if isinstance(value, pulumi.Output | Awaitable)}

    def with_values(values: list[Any]) -> pulumi.Input[T]:
        return function(**arguments | dict(zip(outputs, values, strict=False)))

    return pulumi.Output.all(*outputs.values(), *wait_for).apply(with_values)


@contextmanager
def as_run_error(prefix: str = "", *also: type[Exception]) -> Iterator[None]:
    """Turns a Failure, or one of `also`, into the error that Pulumi prints with no traceback."""
    caught: tuple[type[Exception], ...] = (Failure, *also)
    try:
        yield
    except caught as failure:
        raise pulumi.RunError(f"{prefix}: {failure}" if prefix else str(failure)) from None
