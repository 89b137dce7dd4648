"""cluster.env, format 1: a NodeConfig as KEY=value lines. No shell ever reads it."""

from collections.abc import Iterator
from functools import cache
from typing import Any, NamedTuple, get_args

import msgspec
from msgspec import inspect

from monok8s.base import envfile, schema
from monok8s.base.errors import Failure
from monok8s.model.nodeconfig import NodeConfig

FORMAT_KEY = "MKS_FORMAT"
FORMAT = "1"
MAX_SIZE = envfile.MAX_SIZE


class Key(NamedTuple):
    name: str
    path: tuple[msgspec.structs.FieldInfo, ...]
    description: str

    @property
    def field(self) -> str:
        """Its path in a MonoKSConfig's spec."""
        return ".".join(part.encode_name for part in self.path)


def _keys_of(struct: type[msgspec.Struct], above: tuple[msgspec.structs.FieldInfo, ...]) -> Iterator[Key]:
    for field in msgspec.structs.fields(struct):
        kind, meta = get_args(field.type)
        if meta.extra:
            yield Key(meta.extra["env"], (*above, field), meta.description)
        else:
            yield from _keys_of(kind, (*above, field))


@cache
def all_keys() -> tuple[Key, ...]:
    return tuple(_keys_of(NodeConfig, ()))


def text_of(config: NodeConfig, key: Key) -> str:
    value: Any = config
    for field in key.path:
        value = getattr(value, field.name)
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, dict):
        value = [f"{name}={text}" for name, text in sorted(value.items())]
    return value if isinstance(value, str) else ",".join(value)


def render(config: NodeConfig) -> str:
    values = {key.name: text for key in all_keys() if (text := text_of(config, key))}
    return envfile.merge("", {FORMAT_KEY: FORMAT} | values)


def differences(old: NodeConfig, new: NodeConfig) -> dict[str, str]:
    """What to merge into a file that holds the one, for it to hold the other."""
    return {key.name: text_of(new, key) for key in all_keys() if text_of(old, key) != text_of(new, key)}


class Reader(schema.Reader):
    """Reads a NodeConfig's values, of which a list or a map may be one line of text."""

    def value(self, value: object, shape: schema.Shape, place: schema.Place) -> Any:
        if isinstance(value, str) and isinstance(shape.kind, inspect.VarTupleType | inspect.DictType):
            items = value.replace(",", " ").split()
            is_map = isinstance(shape.kind, inspect.DictType)
            value = dict(item.partition("=")[::2] for item in items) if is_map else items
        return super().value(value, shape, place)

    def text(self, value: object, most: int | None) -> str:
        return value if isinstance(value, str) else schema.text(value)

    def is_empty(self, value: object, field: schema.Field) -> bool:
        return not value


def _no_key(name: str) -> str:
    return f"{name[:60]} is not a key; {schema.suggestion(name, [key.name for key in all_keys()])}"


def parse_stored(data: bytes, what: str) -> NodeConfig:
    """Reads a node's own file, to which a later release may have added keys."""
    return parse(data, what, later_keys=True)


def ignored(data: bytes, what: str) -> list[str]:
    """A message for each key that `parse_stored` ignores."""
    unknown = envfile.read(data, what).keys() - {FORMAT_KEY, *(key.name for key in all_keys())}
    return [
        f"{what}: {_no_key(name)} (It is ignored, in case a later release wrote it)" for name in sorted(unknown)[:5]
    ]


def parse(data: bytes, what: str, *, later_keys: bool = False) -> NodeConfig:
    """A key's last line counts, and empty means the default. A mistake is never quoted: it may hold a token."""
    known = {key.name: key for key in all_keys()}
    values: dict[str, object] = {}
    mistakes = []
    for number, line in envfile.settings_lines(envfile.text(data, what)):
        try:
            name, text = envfile.assignment(line)
            if name == FORMAT_KEY:
                if text != FORMAT:
                    raise ValueError(f"this monok8s reads format {FORMAT} only; use a newer one")
            elif name not in known:
                if not (later_keys and name.startswith("MKS_")):
                    raise ValueError(_no_key(name))
            elif text:
                reader = Reader()
                values[name] = reader.read(text, schema.shape_of(inspect.type_info(known[name].path[-1].type)))
                if reader.faults:
                    raise ValueError(f"{name} has a wrong value. {known[name].description}")
            else:
                values.pop(name, None)
        except ValueError as error:
            mistakes.append(f"{what}, line {number}: {error}")
    if mistakes:
        raise Failure("\n".join(mistakes))
    # What a failed copy leaves. By the defaults, the node would change its address and form a cluster of its own.
    if not values:
        raise Failure(f"{what} sets nothing; give it at least MKS_HOSTNAME and MKS_MGMT_ADDRESS")
    spec: dict[str, Any] = {}
    for name, value in values.items():
        *above, last = known[name].path
        (spec.setdefault(above[0].encode_name, {}) if above else spec)[last.encode_name] = value
    return msgspec.convert(spec, NodeConfig)
