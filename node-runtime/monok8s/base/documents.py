"""The JSON documents that monok8s stores or sends. Each has a format version, and unknown fields are passed over."""

import codecs
from typing import Any, TypeVar

import msgspec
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


def as_text(data: bytes) -> str:
    """UTF-8 or UTF-16, with or without a byte order mark. What is neither becomes U+FFFD."""
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return data.decode("utf-16", "replace")
    if len(data) > 1 and data[:2].count(0) == 1:
        return data.decode("utf-16-le" if data[0] else "utf-16-be", "replace")
    return data.decode("utf-8-sig", "replace")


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


def from_yaml(data: bytes, what: str, *, typed: bool = True) -> Any:
    """One document of YAML, and so of JSON. Keys are text, and unless `typed` so is every value but null."""
    if len(data) > MAX_YAML:
        raise Failure(f"{what} is larger than {MAX_YAML // 1024} KiB; make it shorter")
    if "\N{REPLACEMENT CHARACTER}" in (content := as_text(data)):
        raise Failure(f"{what} is not UTF-8, and so not YAML or JSON; save it as UTF-8")
    # JSON may be indented with tabs, which YAML refuses. Inside its strings a tab is written \t.
    content = content.replace("\t", " ") if content.lstrip().startswith(("{", "[")) else content
    try:
        depth = 0
        for event in yaml.parse(content, yaml.SafeLoader):
            depth += isinstance(event, yaml.CollectionStartEvent) - isinstance(event, yaml.CollectionEndEvent)
            if depth > MAX_NESTING or isinstance(event, yaml.AliasEvent):
                raise Failure(f"{what} has a YAML alias or more than {MAX_NESTING} levels; write it out flat")
        loader = yaml.SafeLoader("")
        found = [_plain(node, loader, typed=typed) for node in yaml.compose_all(content, yaml.SafeLoader)]
    except yaml.MarkedYAMLError as error:
        # The library's own message quotes the line, which may hold a secret.
        place = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise Failure(f"{what}{place} is not YAML or JSON: {error.problem}") from None
    except (yaml.YAMLError, ValueError, KeyError):
        raise Failure(f"{what} is not YAML or JSON: it has a control character or a value of the wrong tag") from None
    if len(found := [document for document in found if document is not None]) > 1:
        raise Failure(f"{what} has {len(found)} YAML documents; keep one")
    return found[0] if found else None
