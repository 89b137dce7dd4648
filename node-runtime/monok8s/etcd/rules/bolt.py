"""Reads a bbolt database, the file in which etcd keeps its data."""

import struct
from collections.abc import Iterator
from mmap import mmap
from typing import NamedTuple

from monok8s.base.errors import Failure

MAGIC = 0xED0CDAED
# Flags and the count of elements, after the page's id.
_PAGE = struct.Struct("<8xHH4x")
# The magic, the page size, the root's page, the count of pages, the transaction, and a checksum of all before it.
_META = struct.Struct("<I4xI4xQ16xQQQ")
_BRANCH, _LEAF = struct.Struct("<8xQ"), struct.Struct("<4xIII")
_IS_BRANCH, _IS_LEAF = 1, 2
_BUCKET_HEADER = 16


class Damaged(Failure):
    def __init__(self) -> None:
        super().__init__("etcd's database is cut off or damaged")


class _Meta(NamedTuple):
    transaction: int
    page_size: int
    root: int
    pages: int


def _fnv(data: bytes) -> int:
    digest = 0xCBF29CE484222325
    for byte in data:
        digest = (digest ^ byte) * 0x100000001B3 % 2**64
    return digest


def _meta(data: bytes | mmap, page: int) -> _Meta | None:
    raw = data[page + _PAGE.size : page + _PAGE.size + _META.size]
    if len(raw) < _META.size:
        return None
    magic, page_size, root, pages, transaction, checksum = _META.unpack(raw)
    return _Meta(transaction, page_size, root, pages) if (magic, checksum) == (MAGIC, _fnv(raw[:-8])) else None


class Bolt:
    def __init__(self, data: bytes | mmap) -> None:
        # The first two pages are written alternately, so that a power cut leaves one of them intact.
        first = _meta(data, 0)
        whole = [meta for meta in (first, _meta(data, first.page_size if first else 4096)) if meta]
        if not whole or max(whole).pages * max(whole).page_size > len(data):
            raise Damaged
        self._data, self._meta = data, max(whole)

    def _walk(self, data: bytes | mmap, start: int, order: int = 1) -> Iterator[tuple[bytes, bytes]]:
        waiting, seen = [start], set()
        try:
            while waiting:
                page = waiting.pop()
                flags, count = _PAGE.unpack_from(data, page)
                if page in seen or flags not in (_IS_BRANCH, _IS_LEAF):
                    raise Damaged
                seen.add(page)
                elements = range(page + _PAGE.size, page + _PAGE.size + count * _LEAF.size, _LEAF.size)
                if flags == _IS_BRANCH:
                    waiting += (_BRANCH.unpack_from(data, at)[0] * self._meta.page_size for at in elements[::-order])
                    continue
                for at in elements[::order]:
                    offset, key_size, value_size = _LEAF.unpack_from(data, at)
                    if (value := at + offset + key_size) + value_size > len(data):
                        raise Damaged
                    yield data[at + offset : value], data[value : value + value_size]
        except (struct.error, OverflowError):
            raise Damaged from None

    def items(self, bucket: bytes, *, backwards: bool = False) -> Iterator[tuple[bytes, bytes]]:
        """A bucket's keys and values, ordered by key. Nothing if there is no such bucket."""
        for name, value in self._walk(self._data, self._meta.root * self._meta.page_size):
            if name == bucket:
                # A small bucket has no page of its own, and follows its header.
                root = int.from_bytes(value[:8], "little")
                data, start = (self._data, root * self._meta.page_size) if root else (value, _BUCKET_HEADER)
                yield from self._walk(data, start, -1 if backwards else 1)
