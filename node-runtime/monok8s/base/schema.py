"""Reads what people write, and reports every mistake with its path, cause and fix. No message here quotes a value.

A rule returns the normal form of a value, or raises `Faults`. A `Reader` applies these rules along a msgspec type.
"""

import difflib
import math
import re
from collections.abc import Callable, Collection, Iterable, Mapping
from functools import cache, reduce
from typing import Any, NamedTuple, TypeVar

import msgspec
from msgspec import inspect

from monok8s.base import documents
from monok8s.base.errors import Failure

T = TypeVar("T")
Rule = Callable[[object], Any]
Place = tuple[str | int, ...]
MAX_ENTRIES = 200
MAX_TEXT = 4096
BOOLEANS = dict.fromkeys(("true", "yes", "on", "1"), True) | dict.fromkeys(("false", "no", "off", "0"), False)
_MAX_SHOWN = 70
_KINDS = {dict: "a map", list: "a list", str: "text", bool: "a boolean", type(None): "empty"}


def quoted(text: str) -> str:
    """A user's text, short and safe to print on a terminal."""
    if "PRIVATE KEY" in text:
        return "[a private key]"
    escaped = "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text[:_MAX_SHOWN])
    return f'"{escaped}..."' if len(text) > _MAX_SHOWN else f'"{escaped}"'


def child_path(parent: str, key: str | int) -> str:
    """The path of a key or index, as `pulumi config set --path` takes it."""
    if isinstance(key, int):
        return f"{parent}[{key}]"
    if not re.fullmatch(r"[A-Za-z0-9_-]{1,70}", key):
        return f"{parent}[{quoted(key)}]" if parent else quoted(key)
    return f"{parent}.{key}" if parent else key


class Fault(NamedTuple):
    place: Place
    cause: str
    fix: str

    def path(self, parent: str = "") -> str:
        return reduce(child_path, self.place, parent)


class Faults(Failure):
    def __init__(self, faults: Iterable[Fault]) -> None:
        self.faults = tuple(faults)
        super().__init__("\n".join(f"- {f.path() or 'the file'}: {f.cause}; {f.fix}" for f in self.faults))


class Invalid(Faults):
    """One fault, raised by a rule."""

    def __init__(self, cause: str, fix: str, *place: str | int) -> None:
        super().__init__([Fault(place, cause, fix)])
        self.cause, self.fix = cause, fix


def _letters(word: str) -> str:
    return re.sub(r"[\s_-]", "", word[:100]).lower()


def nearest(word: str, known: Iterable[str], likeness: float = 0.75) -> str | None:
    by_letters = {_letters(name): name for name in known}
    found = difflib.get_close_matches(_letters(word), by_letters, n=1, cutoff=likeness)
    return by_letters[found[0]] if found else None


def suggestion(key: str, known: Collection[str]) -> str:
    """The fix for an unknown key."""
    if meant := nearest(key, known):
        return f"did you mean {meant}?"
    return f"use one of {', '.join(known)}" if len(known) < 20 else "remove it"


def _not_a(wanted: str, value: object, fix: str) -> Invalid:
    return Invalid(f"is not {wanted}, but {_KINDS.get(type(value), 'a number')}", fix)


def _each(parts: Iterable[tuple[str | int, Rule, object]]) -> dict[Any, Any]:
    read, faults = {}, list[Fault]()
    for key, rule, value in parts:
        try:
            read[key] = rule(value)
        except Faults as found:
            faults += [fault._replace(place=(key, *fault.place)) for fault in found.faults]
    if faults:
        raise Faults(faults)
    return read


def refused(cause: str, fix: str) -> Rule:
    def read(_: object) -> None:
        raise Invalid(cause, fix)

    return read


def boolean(value: object) -> bool:
    word = str(value).strip().lower() if isinstance(value, str | int) else ""
    if word not in BOOLEANS:
        raise Invalid("is not a boolean", "write true or false")
    return BOOLEANS[word]


def _scalar(value: object) -> str:
    return "" if isinstance(value, dict | list | bool) or value is None else str(value).strip()


def whole(least: int = 0, most: int = 2**31 - 1) -> Rule:
    def read(value: object) -> int:
        match = re.fullmatch(r"([+-]?[0-9]{1,20})(\.0)?", _scalar(value))
        if not match or not least <= int(match[1]) <= most:
            cause = "is out of range" if match else "is not a whole number"
            raise Invalid(cause, f"use a whole number from {least} to {most}")
        return int(match[1])

    return read


def number(value: object) -> float:
    try:
        if math.isfinite(found := float(_scalar(value))):
            return found
    except ValueError:
        pass
    raise Invalid("is not a number", "write it as in 0.9")


def text(value: object, most: int = MAX_TEXT) -> str:
    if isinstance(value, float):
        raise Invalid("is a number to YAML, which may not be what you wrote", "put it in quotes")
    if isinstance(value, dict | list) or value is None:
        raise _not_a("text", value, "give one value, in quotes if it holds a colon")
    found = str(value).lower() if isinstance(value, bool) else str(value)
    if len(found) > most:
        raise Invalid(f"is too long, with {len(found)} characters", f"use at most {most}")
    if not found.isprintable():
        position = next(index for index, character in enumerate(found, 1) if not character.isprintable())
        cause = f"holds a line break or invisible character, at position {position}"
        raise Invalid(cause, "write plain text on one line")
    return found


def matching(pattern: str, what: str, example: str) -> Rule:
    def read(value: object) -> str:
        if len(found := _scalar(value)) > MAX_TEXT or not re.fullmatch(pattern, found, re.ASCII):
            raise Invalid(f"is not {what}", f"write it as in {example}")
        return found

    return read


def one_of(*choices: str) -> Rule:
    def read(value: object) -> str:
        if found := next((choice for choice in choices if choice.lower() == _scalar(value).lower()), None):
            return found
        raise Invalid("is not a known value", f"write {nearest(_scalar(value), choices) or ' or '.join(choices)}")

    return read


def _require_at_most(count: int, most: int | None) -> None:
    if most is not None and count > most:
        raise Invalid(f"has {count} entries", f"give at most {most}")


def _as_map(value: object, most: int | None) -> dict[str, object]:
    if not isinstance(value, dict):
        raise _not_a("a map", value, "write it as `key: value` pairs")
    _require_at_most(len(value), most)
    return value


def _as_list(value: object, most: int | None) -> list[object]:
    """One value stands for a list of it."""
    items = value if isinstance(value, list) else [value]
    _require_at_most(len(items), most)
    return items


def _entries(value: object) -> dict[str, object]:
    return {key: item for key, item in _as_map(value, MAX_ENTRIES).items() if item is not None}


def list_of(rule: Rule, most: int = MAX_ENTRIES) -> Rule:
    return lambda value: list(_each((index, rule, item) for index, item in enumerate(_as_list(value, most))).values())


def map_of(rule: Rule, keys: Rule = text) -> Rule:
    def read(value: object) -> dict[str, Any]:
        entries = _entries(value)
        names = _each((key, keys, key) for key in entries)
        if len(set(names.values())) < len(names):
            raise Invalid("has one key in two spellings", "remove one")
        return {names[key]: item for key, item in _each((key, rule, item) for key, item in entries.items()).items()}

    return read


def record(fields: Mapping[str, Rule], *required: str) -> Rule:
    def rule_of(key: str) -> Rule:
        return fields.get(key) or refused("is not a known field", suggestion(key, fields))

    def read(value: object) -> dict[str, Any]:
        entries = {key: item for key, item in _entries(value).items() if item != "" or key not in fields}
        missing = [(key, refused("is missing", "set it"), None) for key in required if entries.get(key) in (None, [])]
        return _each([*((key, rule_of(key), item) for key, item in entries.items()), *missing])

    return read


duration = matching(r"0|(([0-9]+(\.[0-9]+)?)(ns|us|ms|s|m|h))+", "a duration with its unit", "30s or 1h30m")
QUANTITY = r"([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][0-9]+)?"
quantity = matching(QUANTITY, "a quantity", "500m, 2 or 128Mi")
absolute_path = matching(r"/[ -~]*", "an absolute path", "/usr/local/bin")


class Shape(NamedTuple):
    """A type, with what the `extra` of its msgspec.Meta adds."""

    kind: inspect.Type
    description: str = ""
    # Turns a shorthand into the list or map that it stands for, before that is read.
    reshape: Rule | None = None
    # Turns text into its normal value.
    rule: Callable[[str], object] | None = None
    # Reads the value with all that is in it, in place of the reader.
    whole: Rule | None = None
    type_name: str = ""


class Field(NamedTuple):
    shape: Shape
    required: bool
    default: Any


def shape_of(kind: inspect.Type) -> Shape:
    if not isinstance(kind, inspect.Metadata):
        return Shape(kind)
    extra = {key: value for key, value in (kind.extra or {}).items() if key in Shape._fields}
    return Shape(kind.type, (kind.extra_json_schema or {}).get("description", ""), **extra)


@cache
def fields_of(struct: type) -> Mapping[str, Field]:
    """A struct's fields by their keys, with their defaults as plain values."""
    info, fields = inspect.type_info(struct), {}
    assert isinstance(info, inspect.StructType)
    for field in info.fields:
        default = field.default_factory() if callable(field.default_factory) else field.default
        plain = None if default is msgspec.NODEFAULT else msgspec.to_builtins(default)
        fields[field.encode_name] = Field(shape_of(field.type), field.required, plain)
    return fields


class Reader:
    """Walks decoded YAML or JSON along a type. A value with a mistake is read as None, and leaves it in `faults`.

    Unless `closed`, an unknown key may be a later monok8s's, and is a mistake only if it is near one that is absent.
    A `partial` document may leave out required keys. A subclass overrides the public methods for its kind of file.
    """

    # Whether a key must be spelt as its type spells it. If not, case, blanks, hyphens and underscores do not count.
    exact_keys = False
    max_keys: int | None = None

    def __init__(self, *, closed: bool = True, partial: bool = False) -> None:
        self._closed, self._partial = closed, partial
        self.faults: list[Fault] = []

    def read(self, value: object, shape: Shape, place: Place = ()) -> Any:
        try:
            return self.value(value, shape, place)
        except Faults as found:
            self.faults += [fault._replace(place=(*place, *fault.place)) for fault in found.faults]
            return None

    def value(self, value: object, shape: Shape, place: Place) -> Any:
        if shape.whole:
            return shape.whole(value)
        if shape.rule:
            return shape.rule(self.text("" if value is None else value, getattr(shape.kind, "max_length", None)))
        if shape.reshape:
            value = shape.reshape(value)
        match shape.kind:
            case inspect.UnionType(types=kinds, includes_none=optional):
                members = [shape_of(kind) for kind in kinds if not isinstance(kind, inspect.NoneType)]
                fitting = (
                    one for one in members if isinstance(one.kind, inspect.StructType) == isinstance(value, dict)
                )
                return None if value is None and optional else self.value(value, next(fitting, members[0]), place)
            case inspect.StructType(cls=struct):
                return self.section(_as_map({} if value is None else value, self.max_keys), struct, place)
            case inspect.DictType() as kind:
                return self._map(_as_map({} if value is None else value, kind.max_length), kind, place)
            case inspect.VarTupleType(item_type=item, max_length=most):
                if isinstance(value, dict) and not isinstance(item, inspect.StructType):
                    raise _not_a("a list", value, "write it as in [first, second]")
                items = enumerate(_as_list([] if value is None else value, most))
                return [self.read(entry, shape_of(item), (*place, index)) for index, entry in items]
            case inspect.BoolType():
                return boolean(value)
            case inspect.IntType(ge=least, le=most):
                return whole(least or 0, most or 2**63 - 1)(value)
            case inspect.LiteralType(values=choices):
                return one_of(*map(str, choices))(value)
            case inspect.StrType(pattern=pattern, max_length=most):
                found = self.text("" if value is None else value, most)
                if pattern and not re.search(pattern, found):
                    raise Invalid("has a wrong value", shape.description or f"write it to match {pattern}")
                return found
        return value

    def _respelt(self, given: Mapping[str, object], spell: Callable[[str], str], place: Place) -> dict[str, object]:
        found = {}
        for key, item in given.items():
            if (name := spell(key)) in found:
                self.faults.append(Fault((*place, name), "is there twice, in two spellings", "remove one"))
            found[name] = item
        return found

    def _map(self, given: Mapping[str, object], kind: inspect.DictType, place: Place) -> dict[str, Any]:
        def spell(key: str) -> str:
            name: str = self.read(key, shape_of(kind.key_type), (*place, key)) or key
            if self.exact_keys and name != key:
                self.faults.append(Fault((*place, key), "has blanks around its name", "remove them"))
                return key
            return name

        if kind.min_length and not given:
            raise Invalid("is empty", "add an entry")
        entries = self._respelt(given, spell, place)
        return {key: self.read(item, shape_of(kind.value_type), (*place, key)) for key, item in entries.items()}

    def section(self, given: Mapping[str, object], struct: type, place: Place = ()) -> dict[str, Any]:
        fields = self.fields(struct)
        spellings = {} if self.exact_keys else {_letters(key): key for key in fields}
        given = self._respelt(given, lambda key: spellings.get(_letters(key), key), place)
        # A misspelt key is one mistake: the key that was meant is not also missing.
        meant = {self.unknown(key, given, struct, place) for key in given if key not in fields}
        found: dict[str, Any] = {key: None for key in meant if key}
        for key, field in fields.items():
            if key in given and not self.is_empty(given[key], field):
                found[key] = self.read(given[key], field.shape, (*place, key))
            elif field.required and not self._partial and (key in given or key not in meant):
                self.faults.append(Fault((*place, key), "is missing", self.advice(key, field)))
                found[key] = None
        return found

    def fields(self, struct: type) -> Mapping[str, Field]:
        return fields_of(struct)

    def text(self, value: object, most: int | None) -> str:
        return value.strip() if isinstance(value, str) else text(value)

    def is_empty(self, value: object, field: Field) -> bool:
        """Whether the value counts as not given."""
        return value is None and field.required

    def advice(self, key: str, field: Field) -> str:
        """The fix for a missing key."""
        kind = field.shape.kind
        return f"set it to {' or '.join(map(str, kind.values))}" if isinstance(kind, inspect.LiteralType) else "set it"

    def unknown(self, key: str, given: Collection[str], struct: type, place: Place) -> str | None:
        """Reports an unknown key. Returns the key that was meant, if that can be told."""
        known = [name for name in self.fields(struct) if self._closed or name not in given]
        if (meant := nearest(key, known)) or self._closed:
            self.faults.append(Fault((*place, key), "is not a known key", suggestion(key, known)))
        return meant

    def checked(self, document: object, struct: type, what: str, place: Place = ()) -> dict[str, Any]:
        """The document as the type spells it. Raises a Failure with a line for each mistake."""
        if not isinstance(document, dict):
            raise Failure(f"{what} cannot be read: it is not YAML or JSON with keys and values")
        found = self.section(document, struct, place)
        if self.faults:
            raise Failure("\n".join(f"{what}: {fault.path()} {fault.cause}; {fault.fix}" for fault in self.faults))
        return found


def read(document: object, struct: type[T], what: str, *, closed: bool) -> T:
    try:
        # A later format is refused as that, and not for the keys that it has.
        header = Reader(closed=False).checked(document, documents.Document, what)
        documents.decode(documents.encode(header), documents.Document, what)
        return documents.decode(documents.encode(Reader(closed=closed).checked(document, struct, what)), struct, what)
    except UnicodeError:
        raise Failure(f"{what} cannot be read: it has a \\u escape that is no character") from None
