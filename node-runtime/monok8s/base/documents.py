"""The JSON documents that monok8s stores or sends. Each has a format version, and unknown fields are ignored."""

import json
from collections import Counter
from contextlib import suppress
from typing import Any, TypeVar

import msgspec
import webencodings
import yaml

from monok8s.base.errors import Failure

FORMAT = 1
MAX_YAML = 256 * 1024
MAX_NESTING = 16
T = TypeVar("T")


class Record(msgspec.Struct, frozen=True, kw_only=True, rename="camel"):
    pass


class Document(Record, frozen=True, kw_only=True):
    format: int = FORMAT


def encode(value: object) -> bytes:
    return msgspec.json.encode(value, order="deterministic")


def decode(data: bytes | str, kind: type[T], what: str) -> T:
    try:
        # The version is read first, since a later format need not have this one's fields.
        versioned = isinstance(kind, type) and issubclass(kind, Document)
        if versioned and (found := msgspec.json.decode(data, type=Document).format) != FORMAT:
            raise Failure(f"{what} has format {found}, and this monok8s reads format {FORMAT}; use a newer monok8s")
        return msgspec.json.decode(data, type=kind)
    except (msgspec.DecodeError, RecursionError, UnicodeError) as error:
        raise Failure(f"{what} cannot be read: {error}") from None


def as_text(data: bytes, errors: str = "replace") -> str:
    """Decodes UTF-8, or the UTF-16 that a byte order mark names. By default a bad byte becomes U+FFFD."""
    return webencodings.decode(data, "utf-8", errors)[0]


def whole_text(data: bytes, what: str) -> str:
    """Decodes a file that must be text throughout."""
    if "\N{REPLACEMENT CHARACTER}" in (text := as_text(data)) or "\0" in text:
        raise Failure(f"{what} cannot be read: it is not UTF-8, nor UTF-16 with a byte order mark; save it as UTF-8")
    return text


def without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """The `object_pairs_hook` with which `json` refuses a repeated key."""
    if len(found := dict(pairs)) < len(pairs):
        ((key, _),) = Counter(key for key, _ in pairs).most_common(1)
        raise Failure(f"has the key {key[:60]!r} twice")
    return found


def _depth(value: object) -> int:
    items = list(value.values()) if isinstance(value, dict) else value
    return 1 + max(map(_depth, items), default=0) if isinstance(items, list) else 0


def from_json(data: bytes, what: str) -> Any:
    """Parses JSON that a person may have edited. The caller limits its size, and adds the fix to a failure."""
    text = whole_text(data, what)
    try:
        with suppress(RecursionError):
            if _depth(document := json.loads(text, object_pairs_hook=without_repeats)) <= MAX_NESTING:
                return document
    except Failure as repeat:
        raise Failure(f"{what} {repeat}") from None
    except ValueError as error:
        raise Failure(f"{what} cannot be read, since it is not JSON: {error}") from None
    raise Failure(f"{what} has more than {MAX_NESTING} levels")


class _Loader(yaml.SafeLoader):
    """Refuses aliases and deep nesting, with which a small file could fill the memory or the stack."""

    _depth = 0

    def compose_node(self, parent: yaml.Node | None, index: yaml.Node | int | None) -> yaml.Node:
        too_deep = self._depth >= MAX_NESTING and self.check_event(yaml.CollectionStartEvent)
        if too_deep or self.check_event(yaml.AliasEvent):
            raise Failure(f"has a YAML alias or more than {MAX_NESTING} levels; write it out flat")
        self._depth += 1
        node = super().compose_node(parent, index)
        self._depth -= 1
        return node

    def scan_to_next_token(self) -> None:
        """Also skips tabs where indentation means nothing, as in JSON. YAML allows them there, and PyYAML does not."""
        super().scan_to_next_token()
        while self.peek() == "\t" and (self.flow_level or self.indent < 0):
            self.forward()
            super().scan_to_next_token()


def _plain(node: yaml.Node, loader: yaml.SafeLoader, *, typed: bool) -> Any:
    if isinstance(node, yaml.SequenceNode):
        return [_plain(item, loader, typed=typed) for item in node.value]
    if isinstance(node, yaml.MappingNode):
        pairs = {}
        for key, value in node.value:
            if not isinstance(key, yaml.ScalarNode) or key.value in pairs:
                problem = "this key is there twice" if isinstance(key, yaml.ScalarNode) else "a key must be text"
                raise yaml.MarkedYAMLError(problem=problem, problem_mark=key.start_mark)
            pairs[key.value] = _plain(value, loader, typed=typed)
        return pairs
    kind = node.tag.rpartition(":")[2]
    if kind == "null" or (typed and kind in ("bool", "int", "float")):
        return loader.construct_object(node)
    return node.value


def from_yaml(data: bytes, what: str, *, typed: bool = True, limit: int = MAX_YAML) -> Any:
    """Parses one document of YAML, and so of JSON. Keys are text, and unless `typed` so is every value but null."""
    if len(data) > limit:
        size = f"{limit >> 20} MiB" if limit >> 20 else f"{limit >> 10} KiB"
        raise Failure(f"{what} is larger than {size}; make it shorter")
    text, loader = whole_text(data, what), yaml.SafeLoader("")
    try:
        found = [_plain(node, loader, typed=typed) for node in yaml.compose_all(text, _Loader)]
    except Failure as excess:
        raise Failure(f"{what} {excess}") from None
    except yaml.MarkedYAMLError as error:
        # The library's own message quotes the line, which may hold a secret.
        place = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise Failure(f"{what}{place} is not YAML or JSON: {error.problem}") from None
    except (yaml.YAMLError, ValueError, KeyError):
        raise Failure(f"{what} is not YAML or JSON: it has a control character or a value of the wrong tag") from None
    if len(found := [document for document in found if document is not None]) > 1:
        raise Failure(f"{what} has {len(found)} YAML documents; keep one")
    return found[0] if found else None
