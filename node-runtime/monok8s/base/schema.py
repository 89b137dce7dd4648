"""Rules for the values that people write in YAML. Each returns the normal value, or raises with every fault in it."""

import difflib
import math
import re
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

from monok8s.base.errors import Failure

Rule = Callable[[object], Any]
Place = tuple[str | int, ...]
MAX_ENTRIES = 200
MAX_TEXT = 4096
_BOOLEANS = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}


class Fault(NamedTuple):
    place: Place
    cause: str
    fix: str

    def path(self, parent: str = "") -> str:
        """Spelt as `pulumi config set --path` takes it."""
        for part in self.place:
            if isinstance(part, int):
                parent += f"[{part}]"
            elif re.fullmatch(r"[A-Za-z0-9_-]{1,70}", part):
                parent += f".{part}" if parent else part
            else:
                parent += f'["{ascii(part[:70])[1:-1]}"]'
        return parent


class Faults(Failure):
    def __init__(self, faults: Iterable[Fault]) -> None:
        self.faults = tuple(faults)
        super().__init__("\n".join(f"- {f.path() or 'the file'}: {f.cause}; {f.fix}" for f in self.faults))


def wrong(cause: str, fix: str, *place: str | int) -> Faults:
    return Faults([Fault(place, cause, fix)])


def nearest(word: str, known: Iterable[str]) -> str | None:
    by_letters = {name.lower(): name for name in known}
    found = difflib.get_close_matches(re.sub(r"[\s_-]", "", word[:70]).lower(), by_letters, n=1, cutoff=0.75)
    return by_letters[found[0]] if found else None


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
        raise wrong(cause, fix)

    return read


def boolean(value: object) -> bool:
    word = str(value).strip().lower() if isinstance(value, str | bool) else ""
    if word not in _BOOLEANS:
        raise wrong("is not a boolean", "write true or false")
    return _BOOLEANS[word]


def _scalar(value: object) -> str:
    return "" if isinstance(value, dict | list | bool) or value is None else str(value).strip()


def whole(least: int = 0, most: int = 2**31 - 1) -> Rule:
    def read(value: object) -> int:
        match = re.fullmatch(r"([+-]?[0-9]{1,20})(\.0)?", _scalar(value))
        if not match or not least <= int(match[1]) <= most:
            raise wrong("is out of range" if match else "is not a whole number", f"use one from {least} to {most}")
        return int(match[1])

    return read


def number(value: object) -> float:
    try:
        if math.isfinite(found := float(_scalar(value))):
            return found
    except ValueError:
        pass
    raise wrong("is not a number", "write it as in 0.9")


def text(value: object) -> str:
    if isinstance(value, float):
        raise wrong("is a number to YAML, which may not be what you wrote", "put it in quotes")
    if isinstance(value, dict | list) or value is None:
        raise wrong("is not text", "give one value, in quotes if it holds a colon")
    found = str(value).lower() if isinstance(value, bool) else str(value)
    if len(found) > MAX_TEXT or not found.isprintable():
        raise wrong("is too long, or holds a line break or invisible character", f"use up to {MAX_TEXT} on one line")
    return found


def matching(pattern: str, what: str, example: str) -> Rule:
    def read(value: object) -> str:
        if len(found := _scalar(value)) > MAX_TEXT or not re.fullmatch(pattern, found, re.ASCII):
            raise wrong(f"is not {what}", f"write it as in {example}")
        return found

    return read


def one_of(*choices: str) -> Rule:
    def read(value: object) -> str:
        if found := next((choice for choice in choices if choice.lower() == _scalar(value).lower()), None):
            return found
        raise wrong("is not a known value", f"write {' or '.join(choices)}")

    return read


def _entries(value: object) -> dict[str, object]:
    if not isinstance(value, dict):
        raise wrong("is not a map", "write it as `key: value` pairs")
    if len(value) > MAX_ENTRIES:
        raise wrong(f"has {len(value)} entries", f"give at most {MAX_ENTRIES}")
    return {key: item for key, item in value.items() if item is not None}


def list_of(rule: Rule, most: int = MAX_ENTRIES) -> Rule:
    """One value stands for a list of it."""

    def read(value: object) -> list[Any]:
        items = value if isinstance(value, list) else [value]
        if len(items) > most:
            raise wrong(f"has {len(items)} entries", f"give at most {most}")
        return list(_each((index, rule, item) for index, item in enumerate(items)).values())

    return read


def map_of(rule: Rule, keys: Rule = text) -> Rule:
    def read(value: object) -> dict[str, Any]:
        entries = _entries(value)
        names = _each((key, keys, key) for key in entries)
        if len(set(names.values())) < len(names):
            raise wrong("has one key in two spellings", "remove one")
        return {names[key]: item for key, item in _each((key, rule, item) for key, item in entries.items()).items()}

    return read


def record(fields: Mapping[str, Rule], *required: str) -> Rule:
    def rule_of(key: str) -> Rule:
        if key in fields:
            return fields[key]
        if meant := nearest(key, fields):
            return refused("is not a known field", f"did you mean {meant}?")
        return refused("is not a known field", f"use {', '.join(fields)}" if len(fields) < 16 else "remove it")

    def read(value: object) -> dict[str, Any]:
        entries = {key: item for key, item in _entries(value).items() if item != "" or key not in fields}
        missing = [(key, refused("is missing", "set it"), None) for key in required if entries.get(key) in (None, [])]
        return _each([*((key, rule_of(key), item) for key, item in entries.items()), *missing])

    return read


duration = matching(r"0|(([0-9]+(\.[0-9]+)?)(ns|us|ms|s|m|h))+", "a duration with its unit", "30s or 1h30m")
QUANTITY = r"([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][0-9]+)?"
quantity = matching(QUANTITY, "a quantity", "500m, 2 or 128Mi")
absolute_path = matching(r"/[ -~]*", "an absolute path", "/usr/local/bin")
