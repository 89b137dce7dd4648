"""Walks decoded JSON along the schema, and collects every mistake on the way."""

from collections.abc import Mapping
from typing import Any

from msgspec import inspect

from monok8s.base.schema import Faults
from monok8s.model.policy import Window
from monok8s_pulumi.config import nodesettings
from monok8s_pulumi.config.fields import Field, Shape, fields_of, shape_of
from monok8s_pulumi.config.joining import JoinConfig
from monok8s_pulumi.config.mistakes import Invalid, Mistake, child_path, nearest
from monok8s_pulumi.config.rules import values
from monok8s_pulumi.config.scalars import described, read_scalar
from monok8s_pulumi.config.schema import (
    SECRET_KEYS,
    ClusterConfig,
    DeviceConfig,
    ImageConfig,
    StackConfig,
    UpgradeConfig,
)
from monok8s_pulumi.workstation import boards

# Normalised values and defaults by key. None stands for a value whose mistake is already reported.
Section = dict[str, Any]

_MAX_KEYS = 64
_HOMES: dict[type, str] = {
    StackConfig: "at the top level",
    DeviceConfig: "under a device",
    ClusterConfig: "under cluster",
    JoinConfig: "under join",
    ImageConfig: "under image",
    UpgradeConfig: "under upgrade",
    Window: "under upgrade.window",
}


class Reader:
    def __init__(self) -> None:
        self.mistakes: list[Mistake] = []

    def section(self, path: str, given: Mapping[str, object], struct: type) -> Section:
        """A value that is an `Invalid` is reported as that key's mistake."""
        fields = fields_of(struct)
        meant = {self._refuse_key(path, key, struct) for key in given if key not in fields}
        section: Section = {key: None for key in meant if key}
        for key, field in fields.items():
            if key in given or key not in meant:
                section[key] = self._field(child_path(path, key), key, given.get(key), field)
        return section

    def _refuse_key(self, parent: str, key: str, struct: type) -> str | None:
        """Returns the key that was meant, if that can be told."""
        path = child_path(parent, key)
        known = [*fields_of(struct), *(SECRET_KEYS if struct is StackConfig else ())]
        head = key.partition(".")[0]
        home = next((place for other, place in _HOMES.items() if key in fields_of(other)), None)
        meant = nearest(key, known)
        if head in known:
            meant, fix = head, f"nest it under {head}, as `pulumi config set --path` does"
        elif meant:
            fix = f"did you mean {meant}?" + (f" Otherwise it belongs {home}" if home else "")
        else:
            fix = f"it belongs {home}" if home else f"use one of {', '.join(known)}"
        self.mistakes.append(Mistake(path, "is not a known key", fix))
        return meant

    def _field(self, path: str, key: str, value: object, field: Field) -> Any:
        if value is None or (isinstance(value, str) and not value.strip()):
            if field.required:
                self.mistakes.append(Mistake(path, "is missing", _advice(key, field.shape)))
            return field.default
        return self._value(path, value, field.shape)

    def _value(self, path: str, value: object, shape: Shape) -> Any:
        try:
            if isinstance(value, Invalid):
                raise value
            if shape.whole:
                return shape.whole(value)
            if shape.reshape:
                value = shape.reshape(value)
            match shape.kind:
                case inspect.StructType(cls=struct):
                    return self.section(path, _as_map(value, _MAX_KEYS), struct)
                case inspect.DictType() as kind:
                    return self._map(path, value, kind)
                case inspect.VarTupleType() as kind:
                    return self._list(path, value, kind)
                case _:
                    return read_scalar(value, shape)
        except Invalid as invalid:
            self.mistakes.append(Mistake(path, invalid.cause, invalid.fix))
            return None
        except Faults as found:
            self.mistakes += nodesettings.mistakes(path, found.faults)
            return None

    def _map(self, path: str, value: object, kind: inspect.DictType) -> dict[str, Any]:
        entries = _as_map(value, kind.max_length)
        if kind.min_length and not entries:
            raise Invalid("is empty", "add an entry")
        for key in entries:
            # Trimming a name could merge two entries.
            if self._value(child_path(path, key), key, shape_of(kind.key_type)) not in (None, key):
                self.mistakes.append(Mistake(child_path(path, key), "has blanks around its name", "remove them"))
        item_shape = shape_of(kind.value_type)
        return {key: self._value(child_path(path, key), item, item_shape) for key, item in entries.items()}

    def _list(self, path: str, value: object, kind: inspect.VarTupleType) -> list[Any]:
        if isinstance(value, dict) and not isinstance(kind.item_type, inspect.StructType):
            raise Invalid("is a map, not a list", "write it as in [first, second]")
        items = value if isinstance(value, list) else [value]
        _check_count(len(items), kind.max_length)
        return [self._value(f"{path}[{index}]", item, shape_of(kind.item_type)) for index, item in enumerate(items)]


def _as_map(value: object, most: int | None) -> dict[str, object]:
    if value is None:
        return {}
    if not isinstance(value, dict):
        raise Invalid(f"is {described(value)}, not a map", "write it as `key: value` pairs")
    _check_count(len(value), most)
    return value


def _check_count(count: int, most: int | None) -> None:
    if most is not None and count > most:
        raise Invalid(f"has {count} entries", f"give at most {most}")


def _advice(key: str, shape: Shape) -> str:
    if isinstance(shape.kind, inspect.LiteralType):
        return f"set it to {' or '.join(map(str, shape.kind.values))}"
    return {
        "version": values.version_advice(),
        "board": f"set it to {', '.join(boards.names())} or a folder",
        "kind": "set it, as in Deployment",
        "devices": "list them by name, as in `cp1: {role: control-plane, board: lab}`",
    }.get(key, "set it")
