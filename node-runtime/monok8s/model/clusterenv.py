"""cluster.env, format 1: a NodeConfig as KEY=value lines. No shell ever reads it."""

import codecs
import difflib
import re
import shlex
from collections.abc import Iterator
from typing import Any, NamedTuple, get_args, get_origin

import msgspec

from monok8s.model.errors import Failure
from monok8s.model.nodeconfig import NodeConfig

FORMAT_KEY = "MKS_FORMAT"
FORMAT = "1"
MAX_SIZE = 64 * 1024
_LINE = re.compile(r"(?:export\s+)?(\w+)\s*=(.*)")
# Not str.splitlines, which also breaks at a form feed or U+2028 inside a value.
_LINE_END = re.compile(r"\r\n?|\n")
_COMMENT_OR_QUOTED = re.compile(r"""("(?:\\.|[^"\\])*"|'[^']*'|\\.)|\s#.*""")
_BOOLEANS = dict.fromkeys(("true", "yes", "on", "1"), True) | dict.fromkeys(("false", "no", "off", "0"), False)


class Key(NamedTuple):
    name: str
    path: tuple[msgspec.structs.FieldInfo, ...]
    description: str


def all_keys(
    struct: type[msgspec.Struct] = NodeConfig, above: tuple[msgspec.structs.FieldInfo, ...] = ()
) -> Iterator[Key]:
    for field in msgspec.structs.fields(struct):
        kind, meta = get_args(field.type)
        if meta.extra:
            yield Key(meta.extra["env"], (*above, field), meta.description)
        else:
            yield from all_keys(kind, (*above, field))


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
    if broken := [key.name for key in all_keys() if _LINE_END.search(text_of(config, key))]:
        raise Failure(f"{', '.join(broken)} must be one line; take the line break out")
    lines = [f"{key.name}={shlex.quote(text)}\n" for key in all_keys() if (text := text_of(config, key))]
    return f"{FORMAT_KEY}={FORMAT}\n" + "".join(lines)


def _value(key: Key, text: str) -> object:
    annotated = key.path[-1].type
    kind = get_args(annotated)[0]
    items = text.replace(",", " ").split()
    value: object = text
    if kind is bool:
        value = _BOOLEANS.get(text.lower(), text)
    elif get_origin(kind) is tuple:
        value = items
    elif get_origin(kind) is dict:
        value = dict(item.partition("=")[::2] for item in items)
    elif kind is not str:
        value = text.lower()
    return msgspec.convert(value, annotated)


def parse(data: bytes, what: str) -> NodeConfig:
    """A key's last line counts, and empty means the default. A mistake is never quoted: it may hold a token."""
    if len(data) > MAX_SIZE:
        raise Failure(f"{what} is larger than {MAX_SIZE // 1024} KiB, so it is not a cluster.env")
    wide = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    known = {key.name: key for key in all_keys()}
    values: dict[str, Any] = {}
    mistakes = []
    for number, line in enumerate(_LINE_END.split(data.decode("utf-16" if wide else "utf-8-sig", "replace")), 1):
        if not line.strip() or line.lstrip().startswith("#"):
            continue
        try:
            if not (match := _LINE.fullmatch(line.strip())):
                raise ValueError("write it as KEY=value")
            name = match[1].upper()
            text = " ".join(shlex.split(_COMMENT_OR_QUOTED.sub(lambda found: found[1] or "", match[2])))
            if name == FORMAT_KEY:
                if text != FORMAT:
                    raise ValueError(f"this monok8s reads format {FORMAT} only; use a newer one")
            elif name not in known:
                nearest = difflib.get_close_matches(name, known, n=1, cutoff=0)[0]
                raise ValueError(f"{name} is not a key; did you mean {nearest}?")
            elif "\N{REPLACEMENT CHARACTER}" in text:
                raise ValueError(f"the value of {name} is not UTF-8; save the file as UTF-8")
            else:
                *above, last = known[name].path
                place = values.setdefault(above[0].encode_name, {}) if above else values
                place.pop(last.encode_name, None)
                if text:
                    place[last.encode_name] = _value(known[name], text)
        except msgspec.ValidationError:
            mistakes.append(f"{what}, line {number}: {name} has a wrong value. {known[name].description}")
        except ValueError as error:
            mistakes.append(f"{what}, line {number}: {error}")
    if mistakes:
        raise Failure("\n".join(mistakes))
    # What a failed copy leaves. By the defaults, the node would change its address and form a cluster of its own.
    if not values:
        raise Failure(f"{what} sets nothing; give it at least MKS_HOSTNAME and MKS_MGMT_ADDRESS")
    return msgspec.convert(values, NodeConfig)
