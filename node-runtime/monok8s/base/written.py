"""Documents that a person writes or edits. Spelling is forgiven where the type leaves no doubt about the meaning."""

import difflib
import json
import re
from collections import Counter
from typing import Any, TypeVar

from msgspec import inspect

from monok8s.base import documents
from monok8s.base.errors import Failure

T = TypeVar("T")
_BOOLEANS = dict.fromkeys(("true", "yes", "on", "1"), True) | dict.fromkeys(("false", "no", "off", "0"), False)


def _require_shallow(document: object, what: str) -> None:
    level = [document]
    for _ in range(documents.MAX_NESTING):
        groups = (item.values() if isinstance(item, dict) else item for item in level if isinstance(item, dict | list))
        level = [child for group in groups for child in group]
    if any(isinstance(item, dict | list) for item in level):
        raise Failure(f"{what} has more than {documents.MAX_NESTING} levels")


def from_json(data: bytes, what: str) -> Any:
    """The caller limits its size, and adds the fix to a failure. No message quotes a value."""

    def without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        if len(found := dict(pairs)) < len(pairs):
            ((key, _),) = Counter(key for key, _ in pairs).most_common(1)
            raise Failure(f"{what} has the key {key[:60]!r} twice")
        return found

    if "\N{REPLACEMENT CHARACTER}" in (text := documents.as_text(data)):
        raise Failure(f"{what} cannot be read: it is not UTF-8")
    try:
        document = json.loads(text, object_pairs_hook=without_repeats)
    except RecursionError:
        raise Failure(f"{what} has more than {documents.MAX_NESTING} levels") from None
    except ValueError as error:
        raise Failure(f"{what} cannot be read, since it is not JSON: {error}") from None
    _require_shallow(document, what)
    return document


def _letters(key: str) -> str:
    return re.sub(r"[\s_-]", "", key[:100]).lower()


def _scalar(value: object, kind: inspect.Type) -> object:
    if not isinstance(value, str | int | float):
        return value
    word = str(value).strip().lower()
    match kind:
        case inspect.BoolType():
            return _BOOLEANS.get(word, value)
        case inspect.IntType() if whole := re.fullmatch(r"([0-9]{1,18})(\.0)?", word):
            return int(whole[1])
        case inspect.LiteralType(values=choices):
            return next((choice for choice in choices if str(choice).lower() == word), value)
        case inspect.StrType() if isinstance(value, str):
            return value.strip()
    return value


class _Speller:
    def __init__(self, what: str, closed: bool) -> None:
        self._what, self._closed = what, closed

    def value(self, value: Any, kind: inspect.Type, path: str) -> Any:
        match kind, value:
            case inspect.UnionType(types=kinds), _:
                for one in kinds:
                    value = self.value(value, one, path)
                return value
            case inspect.VarTupleType(item_type=item), list():
                return [self.value(entry, item, f"{path}[{index}]") for index, entry in enumerate(value)]
            case inspect.DictType(key_type=key, value_type=item), dict():
                pairs = [(_scalar(k, key), self.value(v, item, f"{path}.{k}")) for k, v in value.items()]
                return self._once(pairs, path)
            case inspect.StructType(fields=fields), dict():
                return self._record(value, {_letters(field.encode_name): field for field in fields}, path)
        return _scalar(value, kind)

    def _record(self, given: dict[str, Any], fields: dict[str, inspect.Field], path: str) -> dict[Any, Any]:
        absent = sorted(fields.keys() - set(map(_letters, given)))
        pairs = []
        for key, value in given.items():
            if field := fields.get(_letters(key)):
                pairs.append((field.encode_name, self.value(value, field.type, f"{path}.{field.encode_name}")))
                continue
            near = difflib.get_close_matches(_letters(key), absent, n=1, cutoff=0.75)
            if near or self._closed:
                known = ", ".join(field.encode_name for field in fields.values())
                fix = f"did you mean {fields[near[0]].encode_name}?" if near else f"use one of {known}"
                raise Failure(f"{self._what} has the unknown key {_shown(path, key)}; {fix}")
        return self._once(pairs, path)

    def _once(self, pairs: list[tuple[Any, Any]], path: str) -> dict[Any, Any]:
        for key, count in Counter(key for key, _ in pairs).most_common(1):
            if count > 1:
                raise Failure(f"{self._what} has the key {_shown(path, key)} twice, in two spellings; remove one")
        return dict(pairs)


def _shown(path: str, key: str) -> str:
    return ascii(f"{path}.{key[:60]}".lstrip("."))[1:-1]


def respelt(document: Any, kind: type, what: str, *, closed: bool) -> Any:
    """With keys, choices, booleans and whole numbers as `kind` spells them.

    Unless `closed`, an unknown key may be a later monok8s's, and is a mistake only if it is near one that is absent.
    """
    return _Speller(what, closed).value(document, inspect.type_info(kind), "")


def read(document: Any, kind: type[T], what: str, *, closed: bool) -> T:
    if not isinstance(document, dict):
        raise Failure(f"{what} cannot be read: it is not YAML or JSON with keys and values")
    try:
        # A later format is refused as that, and not for the keys that it has.
        for version in (value for key, value in document.items() if _letters(key) == "format"):
            header = {"format": _scalar(version, inspect.IntType())}
            documents.decode(documents.encode(header), documents.Document, what)
        return documents.decode(documents.encode(respelt(document, kind, what, closed=closed)), kind, what)
    except UnicodeError:
        raise Failure(f"{what} cannot be read: it has a \\u escape that is no character") from None
