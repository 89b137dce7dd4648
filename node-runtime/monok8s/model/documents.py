"""The JSON documents that monok8s stores or sends. Each has a format version, and unknown fields are passed over."""

from typing import TypeVar

import msgspec

from monok8s.model.errors import Failure

FORMAT = 1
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
