"""The schema as the reader and the reference see it."""

from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

import msgspec
from msgspec import inspect


class Shape(NamedTuple):
    """A type, with what its annotations add."""

    kind: inspect.Type
    rule: Callable[[str], object] | None = None
    description: str = ""


class Field(NamedTuple):
    shape: Shape
    required: bool
    default: Any


def shape_of(kind: inspect.Type) -> Shape:
    if not isinstance(kind, inspect.Metadata):
        return Shape(kind)
    return Shape(kind.type, (kind.extra or {}).get("rule"), (kind.extra_json_schema or {}).get("description", ""))


@cache
def fields_of(struct: type) -> dict[str, Field]:
    """By key, as the stack's file spells it. Defaults are plain values."""
    info = inspect.type_info(struct)
    assert isinstance(info, inspect.StructType)
    return {field.encode_name: Field(shape_of(field.type), field.required, _default(field)) for field in info.fields}


def _default(field: inspect.Field) -> Any:
    if field.required:
        return None
    return msgspec.to_builtins(field.default_factory() if callable(field.default_factory) else field.default)
